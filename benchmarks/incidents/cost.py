"""`python -m benchmarks.incidents.cost`: the CPU time of the whole watch on 1,000 active queues.

Each has two days of totals, a job every two seconds, and usual failures and retries.
"""

import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from collector.core.clock import DAY, HOUR, MINUTE, SECOND, now_ms
from collector.core.settings import load
from collector.incidents.limits import Limits
from collector.incidents.metrics import WatchMetrics
from collector.incidents.schedulers import Schedulers
from collector.incidents.watcher import FIRST_WATCHED_AT, Watcher
from collector.model.depths import Depths
from collector.model.queues import QueueNames
from collector.model.record import Record
from collector.sources.connect import connect
from collector.store import meta
from collector.tracking.series import QueueMetrics
from collector.tracking.status import ReaderStatus, StreamStatus
from collector.tracking.stream import Poll
from tests.incidents.replay import Replay
from tests.support import RedisServer

QUEUES = [f"queue-{n}" for n in range(1000)]
_RATE = 0.5
_LOOKS, _MEASURED = 36, 24


def _past(path):
    """One queue's past is played, and its totals are copied to the others."""
    replay = Replay(path, start=now_ms() - 2 * DAY)
    meta.put(replay.db, FIRST_WATCHED_AT, replay.now)
    for duration, step, rate in ((2 * DAY - 2 * HOUR, HOUR, 0.1), (2 * HOUR, MINUTE, _RATE)):
        replay.run(duration, lambda rate=rate: replay.work(QUEUES[0], rate), step, is_present=False)
    for table in ("totals", "attempt_totals"):  # Only those that the watch reads, to save time.
        sql = f"delete from {table} where span = {MINUTE} and start < ?"
        replay.db.execute(sql, (replay.now - 2 * HOUR,))
    for table in ("totals", "attempt_totals", "error_queues"):
        names = [row[1] for row in replay.db.execute(f"pragma table_info({table})")]
        columns = ", ".join("'queue-' || (n + 1)" if name == "queue" else name for name in names)
        replay.db.execute(
            f"""with recursive copies (n) as (
              select 0 union all select n + 1 from copies where n < {len(QUEUES) - 2}
            ) insert into {table} select {columns} from {table}, copies"""
        )
    return replay


def looks(folder, server):
    """Yields the seconds of CPU that each look takes."""
    replay, limits = _past(folder / "history.db"), Limits()
    settings = load({"REDIS_URL": server.url, "STORE_DB_PATH": str(folder / "history.db")})
    names, reader, metrics = QueueNames(settings), ReaderStatus(True), QueueMetrics(settings)
    with closing(connect(settings, names)) as source:
        stop = threading.Event()
        watcher = Watcher(settings, source, reader, WatchMetrics(settings), metrics, [], stop)
        table = Schedulers(replay.db, source, limits, stop.wait)
        for look in range(_LOOKS):
            replay.run(
                5 * SECOND, lambda: [replay.work(q, _RATE) for q in QUEUES], is_present=False
            )
            reader.clock.observe(replay.now)
            for queue in QUEUES:
                series = metrics.series(queue)
                series.events.update(added=3, active=3)
                for _ in range(3):
                    record = Record(queue, "1", "Completed", 0, name="send", duration_ms=10)
                    series.note_finish(record, True, [])
                depths = Depths({"active": 1}, False, 10_000, None, active_since={b"1": replay.now})
                status = StreamStatus(b"%d" % look, False, True, Poll(depths, replay.now))
                reader.streams[names.from_label(queue)] = status
            started = time.thread_time()
            watcher.turn(replay.db, table)
            yield time.thread_time() - started
    print(f"{len(replay.incidents())} incidents opened.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, RedisServer(Path(name)) as redis:
        first, *_ = seconds = list(looks(Path(name), redis))
    each = sum(seconds[-_MEASURED:]) / _MEASURED
    print(f"A look takes {each * SECOND:.0f} ms, or {each / 5:.1%} of a core.")
    print(f"The first, which reads what is usual as each hour does, took {first:.1f} s.")
