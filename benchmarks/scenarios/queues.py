"""What 5,000 idle queues cost: commands to Redis, the collector's CPU time, and a scrape's size.

Each queue is a copy of one that has had a job, and every other one also holds a job for tomorrow.
"""

import time
from collections.abc import Iterator

from benchmarks import rig
from benchmarks.report import Row, at_most, number
from benchmarks.scenarios import idle
from collector.core.clock import DAY
from tests.support import BullMQ, RedisServer


def run(bench: rig.Bench) -> Iterator[Row]:
    queues, seconds = bench.size((5000, 120), (20, 1))
    with RedisServer(bench.folder / "redis") as redis, BullMQ(redis) as bullmq:
        bullmq.run("empty", "send")
        bullmq.run("later", "send")
        bullmq.queue("later", "add", "remind", {}, {"delay": DAY})
        bullmq.close()
        with redis.client.pipeline(transaction=False) as copies:
            for kind in ("empty", "later"):
                for key in redis.client.keys(f"bull:{kind}:*"):
                    for n in range(1, queues // 2):
                        copies.copy(key, key.replace(kind, f"{kind}-{n}", 1))
            copies.execute()
        with rig.hoofprint(bench.folder, "collect", REDIS_URL=redis.url) as app:
            app.wait_until(lambda: app.count() == queues, timeout=300)
        # As after any restart, no queue has had an event in this collector's time.
        with rig.hoofprint(bench.folder, "collect", REDIS_URL=redis.url) as app:
            time.sleep(seconds / 3)  # For the first polls, which find that the queues are idle.
            before = rig.process_seconds(app.pid)
            _, calls = idle.watch(redis.client, seconds)
            share = (rig.process_seconds(app.pid) - before) / seconds
            size = len(app.http.get(f"{app.metrics_url}/metrics").content)
    each = 60 / seconds / queues
    most = ", ".join(f"{number(n * each)} {name}" for name, n in calls.most_common(5))
    yield at_most(f"An idle queue among {queues:,}", calls.total() * each, 4, " commands/min", most)
    yield Row("The collector beside them", f"{share:.0%} of a core")
    yield Row("Their scrape", f"{number(size / rig.MB)} MB")
