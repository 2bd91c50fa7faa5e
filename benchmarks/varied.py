"""A week of a shop unlike workload.py's: CJK, prose, nested orders, 3,000 tenants, 200 queues."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import orjson

from benchmarks import synthetic, workload
from benchmarks.cache import cached
from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.model import action
from collector.model.record import Attempt, Batch, Cursor, Record, Unfinished
from collector.store import database
from collector.store.write import actions, queue_series, store

QUEUES = (*workload.QUEUES, *(f"sync-{number}" for number in range(192)))
SPAN = 7 * DAY

_BATCH = 4096
_UNFINISHED_EVERY = 20
_SYLLABLES = "ba co de fi gu ha jo ka li mo nu pa re si to un ve wa ex yo st an er in"
_HAN = "注文確認配送完了支払請求書顧客住所変更在庫商品返品予約東京大阪北京上海发票订单"
_INCIDENT = """insert into incidents (kind, queue, topic, subject, wording, selection, jobs,
  started_at, opened_at, seen_at, peak_at, last_at, closed_at)
values ('failure_spike', ?1, ?2, '', '40 jobs failed', '{}', 40, ?2, ?2, ?2, ?2, ?2, ?3)"""


def history(rows: int) -> Path:
    """A cached file, only to be read."""
    with closing(database.open_for_writing(Path(":memory:"))) as db:
        key = db.execute("select sql from sqlite_master").fetchall(), Path(__file__).read_text()
    return cached(f"varied-{rows}", key, lambda path: write(path, rows))


def write(path: Path, rows: int) -> None:
    end = now_ms()
    start = end - SPAN
    streams = {q: Cursor(f"bull:{q}:events", "bull", q, q, start, f"{end}-0") for q in QUEUES}
    records = _records(rows, start, end)
    with closing(database.open_for_writing(path)) as db:
        db.execute("pragma synchronous = off")
        store.commit(db, Batch(cursors=streams, first_start=start))
        while some := list(itertools.islice(records, _BATCH)):
            added = Counter((job.queue, job.finished_at // MINUTE * MINUTE) for job in some)
            attempts = [_attempt(job) for job in some if job.last_error]
            batch = Batch(some, attempts=attempts, added=added)
            batch.changes += map(_waiting, some[::_UNFINISHED_EVERY])
            store.commit(db, batch)
            queue_series.add_depths(db, ((*key, n, 900 * n) for key, n in added.items() if n > 1))
        with database.transaction(db):
            for number, at in enumerate(range(start, end, SPAN // (rows // 200))):
                queue, closed_at = QUEUES[number % len(QUEUES)], at + HOUR
                db.execute(_INCIDENT, (queue, at, closed_at if closed_at < end else None))
                note = {"queue": queue, "text": "Asked the carrier"}
                actions.add(db, action.Action(action.NOTE, "ops", str(number + 1), note, at))
                if number % 10 == 0:
                    actions.add(db, action.Action(action.DEPLOY, "ci", f"v{number}", {}, at))
            for (group,) in db.execute("select distinct error_group from failures limit 3"):
                actions.add(db, action.Action(action.RESOLVE, "ops", group, {}, end - DAY))


def _records(rows: int, start: int, end: int) -> Iterator[Record]:
    """The times, outcomes and flows are those of the usual workload."""
    rng = random.Random(2)
    words = ["".join(rng.choices(_SYLLABLES.split(), k=2 + n % 3)) for n in range(20_000)]
    skew = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    prose = [" ".join(rng.choices(words, cum_weights=skew, k=40)) for _ in range(5003)]
    han = ["".join(rng.choices(_HAN, k=24)) for _ in range(4999)]
    for number, job in enumerate(synthetic.records(rows, start, end)):
        tenant = int(3000 * rng.random() ** 2)
        data: dict[str, object] = {"tenant": f"t{tenant}", "request": workload.uuid(rng)}
        if number % 4 == 0:
            data |= {"件名": han[number % len(han)], "locale": "ja"}
        elif number % 4 == 1:
            data |= {"subject": f"Ticket {number}", "body": prose[number % len(prose)]}
        else:
            lines = [
                {"sku": f"A{rng.randrange(9000)}", "qty": 1 + n, "tax": {"rate": 0.19}}
                for n in range(1 + number % 3)
            ]
            buyer = {"email": f"{words[number % len(words)]}@t{tenant}.example", "vip": False}
            data["order"] = {"id": number, "buyer": buyer, "lines": lines}
        job.data = orjson.dumps(data).decode()
        if job.id.isdigit():
            job.id = job.trace_id = str(number)
            if tenant > 1500:
                job.queue = QUEUES[tenant % len(QUEUES)]
        if job.last_error and number % 5 == 0:
            job.last_error = f"No handler for {words[number % 3001]} in this account"
        yield job


def _attempt(job: Record) -> Attempt:
    _, started_at, ended_at, _ = orjson.loads(job.runs)[0]
    whose = job.queue, job.id, job.name, job.created_at, job.trace_id
    stack = orjson.loads(job.stacktrace)[0]
    return Attempt(*whose, 1, "retried", started_at, ended_at, job.worker, job.last_error, stack)


def _waiting(like: Record) -> Unfinished:
    at, id = like.finished_at, f"w{like.id}"
    job = Unfinished(like.queue, id, status="waiting", status_since=at, seen_at=at)
    job.name, job.data, job.payload = like.name, like.data, "full"
    job.created_at, job.trace_id = at, id
    return job
