"""A fleet's months in ClickHouse, made by shipping one real day and copying it inside ClickHouse.

Each copy has job ids, UUIDs, order numbers, customers and addresses of its own, of the same form as
the real ones. ClickHouse compresses and indexes each day apart, so a copy takes as much room as the
real day, and a search for one of these values has to look through every day. A copy keeps the real
day's times within `runs` and `stream_id`, which nothing here reads.
"""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import histories, rig
from benchmarks.cache import cached
from benchmarks.report import check
from collector.cli.shop.engine import Engine
from collector.core.clock import DAY, now_ms
from collector.core.settings import load
from collector.fleet import schema
from collector.fleet.connection import ClickHouse
from collector.fleet.shipping.shipper import connect
from collector.model.keys import first_seq
from collector.model.record import Attempt, Batch
from collector.store.database import open_for_writing
from collector.store.write.store import commit

INSTANCES = ("eu", "us", "apac", "latam")

_REAL = "real_day"  # The database to which the real day is shipped.
_HEX = "0123456789abcdef"
_PATIENCE_SECONDS = 1800
# One insert then makes one part, as the merges of a whole day do.
_ONE_PART = "min_insert_block_size_rows = 1e7, min_insert_block_size_bytes = 4e9, max_threads = 1"
_TIMES = ("created_at", "finished_at", "finished_on", "started_at", "ended_at")
_TEXTS = ("data", "result", "search_text", "more_words", "folded_result")
_FIRST_RUNS = """
select queue, id, name, created_at, trace_id, 1, 'retried', runs ->> '$[0][1]', runs ->> '$[0][2]',
  worker, last_error, stacktrace ->> 0, seq || '-0'
from jobs join job_contents using (seq) where errored
"""


def real_day(rows: int) -> Path:
    """A cached file of one whole day in UTC, with a failed attempt for each job that threw."""

    def write(path: Path) -> None:
        histories.write(path, rows, until_ms=now_ms() // DAY * DAY)
        with closing(open_for_writing(path)) as db:
            commit(db, Batch(attempts=[Attempt(*row) for row in db.execute(_FIRST_RUNS)]))

    return cached(f"day-{rows}", histories.sample(), write)


def connected(engine: Engine, database: str = "") -> closing[ClickHouse]:
    settings = load({"CLICKHOUSE_URL": engine.url(database=database)})
    connect(settings).close()
    return closing(ClickHouse(settings, reply_seconds=_PATIENCE_SECONDS))


def ship(path: Path, engine: Engine, database: str = "") -> None:
    """The real command, on a file that it may write to."""
    settings = {"CLICKHOUSE_URL": engine.url(database=database), "CLICKHOUSE_TTL_DAYS": 0}
    app = rig.hoofprint(path.parent, "ship", STORE_DB_PATH=path, INSTANCE_NAME="eu", **settings)
    ended = app.call("ship", "--once", timeout=_PATIENCE_SECONDS)
    check(ended.returncode == 0, f"The shipper failed:\n{ended.stderr}")


def months(day: Path, days: int) -> Path:
    """A cached folder for the engine, with so many days that end with the real one."""
    key = (day.name, day.stat().st_mtime, schema.TABLES, schema.VIEWS, Path(__file__).read_text())
    return cached(f"fleet-{days}-{day.stem}", key, lambda folder: _build(folder, day, days))


def _build(folder: Path, day: Path, days: int) -> None:
    with closing(Engine(folder)) as engine, TemporaryDirectory(dir=folder.parent) as scratch:
        with connected(engine) as store:
            ship(shutil.copyfile(day, Path(scratch, "history.db")), engine, _REAL)
            for name, table in schema.TABLES.items():
                if not table.is_daily and name != "meta":
                    _copy_to_each_instance(store, name, days)

        def copy(age: int) -> None:
            with connected(engine) as store:
                for name in ("jobs", "attempts"):
                    _copy_day(store, name, age)

        with ThreadPoolExecutor(2) as threads:
            list(threads.map(copy, range(days)))
        with connected(engine) as store:
            store.execute(f"drop database {_REAL} sync")


def _columns(store: ClickHouse, table: str) -> list[str]:
    sql = """select name from system.columns
    where database = currentDatabase() and table = {table:String} and default_kind = ''"""
    return [name for (name,) in store.tuples(sql, table=table)]


def _insert(store: ClickHouse, table: str, changes: dict[str, str], rest: str = "") -> None:
    columns = _columns(store, table)
    store.execute(
        f"insert into {table} ({', '.join(columns)})"
        f" select {', '.join(changes.get(name, name) for name in columns)}"
        f" from {_REAL}.{table} {rest} settings {_ONE_PART}"
    )


def _copy_to_each_instance(store: ClickHouse, table: str, days: int) -> None:
    changes = {"instance": f"{list(INSTANCES)}[place]", "file": "place", "claim": "place"}
    changes |= {name: f"{name} - {(days - 1) * DAY}" for name in ("first_seen", "recorded_since")}
    _insert(store, table, changes, f"final array join range(1, {len(INSTANCES) + 1}) as place")


def _copy_day(store: ClickHouse, table: str, age: int) -> None:
    number = 10 + age
    digits = "".join(random.Random(age).sample(_HEX, len(_HEX)))

    def uuid(old: str) -> str:
        return f"translate({old}, '{_HEX}', '{digits}')"

    def job_id(old: str) -> str:
        return f"""multiIf({old} = '', '', length({old}) = 36, {uuid(old)},
          startsWith({old}, 'repeat:'), {old} || '{number}',
          '{number}' || leftPad({old}, 6, '0'))"""

    def text(column: str) -> str:
        new = column
        if column == "search_text":  # It starts with the job's id.
            new = f"if({new} = '', '', {job_id('id')} || substring({new}, length(id) + 1))"
        if table == "jobs" and column in ("data", "search_text"):
            request = "substring(data, 15, 36)"  # Every payload starts with its `requestId`.
            new = f"replaceOne({new}, {request}, {uuid(request)})"
        for old in ("ord_1", "hooks/1"):
            new = f"replaceOne({new}, '{old}', '{old[:-1]}{number}')"
        for old in ("cus_", "ref_", "ref "):
            new = f"replaceOne({new}, '{old}', '{old}{number}')"
        return f"replaceOne({new}, '@example', '{number}@example')"

    place = f"cityHash64(trace_id) % {len(INSTANCES)} + 1"  # A flow stays in one instance.
    changes = {"instance": f"{list(INSTANCES)}[{place}]", "file": place}
    changes["seq"] = f"seq - {first_seq(age * DAY)}"
    changes |= {name: f"{name} - {age * DAY}" for name in _TIMES}
    changes |= {name: job_id(name) for name in ("id", "trace_id", "parent_id", "root_id")}
    _insert(store, table, changes | {name: text(name) for name in _TEXTS})
