"""What an idle collector costs a Redis that retains a million jobs, and its own memory.

The jobs are copies of real ones. Redis's own idle CPU time is measured first and taken off.
"""

import time
from collections import Counter
from collections.abc import Iterator

from redis import Redis

from benchmarks import rig
from benchmarks.load import Finish, Load
from benchmarks.report import Row, at_most, check, number

_COPY = """
for copy = 1, tonumber(ARGV[3]) do
  local id = ARGV[2] .. '-' .. copy
  redis.call('copy', ARGV[1] .. ARGV[2], ARGV[1] .. id)
  redis.call('zadd', KEYS[1], redis.call('zscore', KEYS[1], ARGV[2]), id)
end
"""
_ORIGINALS = 1000


def run(bench: rig.Bench) -> Iterator[Row]:
    seconds = bench.size(60, 2)
    with rig.redis_with_queues(bench.folder) as redis:
        client = redis.client
        own_share, _ = watch(client, seconds / 12)
        # It starts first, since finding the queues among a million keys takes it a minute.
        with rig.following(redis, bench.folder) as app:
            originals = Load(redis, _ORIGINALS).run().finishes
            rig.check_recorded(app, originals)
            _retain(client, originals, bench.rows // _ORIGINALS - 1)
            check(client.dbsize() >= bench.rows, "Redis does not hold all the jobs.")
            share, calls = watch(client, seconds)
            megabytes, resident = rig.proportional_megabytes(app.pid), rig.megabytes(app.pid)
    measure = f"Idle, with {bench.rows:,} jobs retained"
    yield at_most(measure, 100 * (share - own_share), 1.5, "% of a Redis core")
    most = ", ".join(f"{number(n * 60 / seconds)} {name}" for name, n in calls.most_common(4))
    yield Row("Idle commands a minute", f"{number(calls.total() * 60 / seconds)} ({most})")
    detail = f"the PSS of both processes; {resident:.0f} MB resident, with whole libraries"
    yield at_most("Collector's memory when idle", megabytes, 60, " MB", detail)


def _retain(client: Redis, originals: list[Finish], copies: int) -> None:
    for job in originals:
        prefix = f"bull:{job.queue}:"
        client.eval(_COPY, 1, prefix + job.state.lower(), prefix, job.id, copies)


def watch(client: Redis, seconds: float) -> tuple[float, Counter[str]]:
    """The share of a core that Redis uses, and the commands that it is sent."""
    client.config_resetstat()
    started, before = time.monotonic(), rig.cpu_seconds(client)
    time.sleep(seconds)
    share = (rig.cpu_seconds(client) - before) / (time.monotonic() - started)
    stats = client.info("commandstats")
    calls = Counter(
        {name.removeprefix("cmdstat_").upper(): s["calls"] for name, s in stats.items()}
    )
    return share, calls - Counter({"INFO": 2, "CONFIG|RESETSTAT": 1, "CONFIG": 1})
