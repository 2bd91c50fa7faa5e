"""More jobs and queues than BullMQ can make in a test's time, copied from a job that it made."""

import json

_CHUNK = 2000
_COPY = """
local base, first, last, max_len = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local fields, events = cjson.decode(ARGV[5]), cjson.decode(ARGV[6])
local time = redis.call('TIME')
local now = time[1] .. string.format('%03d', time[2] / 1000)
local finished = false
for i = 1, #fields, 2 do
  finished = finished or fields[i] == 'finishedOn'
  if fields[i] == 'timestamp' or fields[i]:sub(-2) == 'On' then fields[i + 1] = now end
end
for number = tonumber(first), tonumber(last) do
  local id = string.format('%d', number)
  redis.call('HSET', base .. id, unpack(fields))
  if finished then
    redis.call('ZADD', base .. 'completed', now, id)
  else
    redis.call('LPUSH', base .. 'wait', id)
  end
  for _, event in ipairs(events) do
    redis.call('XADD', KEYS[1], 'MAXLEN', '~', max_len, '*', 'jobId', id, unpack(event))
  end
end
"""


class Mould:
    """The hash and events of a real job, completed or waiting, that is alone in its queue."""

    def __init__(self, client, queue, id):
        self._fields = _flat(client.hgetall(f"bull:{queue}:{id}"))
        events = [event for _, event in client.xrange(f"bull:{queue}:events")]
        self._events = [_flat(event) for event in events if event.pop("jobId", None) == id]

    def cast(self, client, queue, ids, max_events=10_000):
        """Write a copy, dated now, for each id of a range. With `max_events=0`, no events."""
        base = f"bull:{queue}:"
        shape = json.dumps(self._fields), json.dumps(self._events if max_events else [])
        for start in range(0, len(ids), _CHUNK):
            some = ids[start : start + _CHUNK]
            client.eval(_COPY, 1, f"{base}events", base, some[0], some[-1], max_events, *shape)


def keep_events(bullmq, client, queue, count):
    """Have the effect of `streams.events.maxLen`, which a Queue writes to Redis as it opens."""
    bullmq.queue(queue, "getJobCounts")
    client.hset(f"bull:{queue}:meta", "opts.maxLenEvents", count)


def _flat(mapping):
    return [part for pair in mapping.items() for part in pair]
