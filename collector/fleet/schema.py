"""The tables in ClickHouse. docs/fleet.md says which parts are public.

Columns are those of the history file, with times in milliseconds. Every row also has `instance`,
which is the collector's INSTANCE_NAME, and `file`, a random number that stands for its history
file. `seq` and other ids are unique only together with `file`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from collector.core.clock import DAY, now_ms
from collector.fleet import projections
from collector.fleet.connection import ClickHouse, ClickHouseError
from collector.fleet.public_views import PUBLIC_VIEWS
from collector.fleet.shared_queues import by_source
from collector.model.record import OPEN_STATUSES

FORMAT = 2  # migrations.py brings the tables of earlier ones here.
# The first long-term release with text indexes. `make test` runs on it too.
OLDEST_SERVER = (26, 3)
# By default ClickHouse confirms an insert before it is on the disk, and the file lets go of it.
DURABLE = ("fsync_after_insert = 1", "fsync_part_directory = 1")
# The columns that say where a row came from and whether it still counts.
_BOOKKEEPING = ("instance", "file", "claim", "version", "deleted")


class Table(NamedTuple):
    columns: str
    key: str
    # The time from which CLICKHOUSE_TTL_DAYS counts, and which rows expire. None keeps them all.
    expires_from: str | None = None
    expires_if: str = ""
    # Rows that never change are kept in a partition for each day of `expires_from`. Of the rows
    # of any other table, the highest `version` of each key counts, so they are read with `final`.
    is_daily: bool = False

    def parts(self) -> Iterator[tuple[str, str, str]]:
        """The kind, name and definition of each column, index and projection."""
        part, depth = "", 0
        for piece in self.columns.split(","):
            part += piece
            depth += piece.count("(") - piece.count(")")
            if depth:
                part += ","
                continue
            if part.split()[0] not in ("index", "projection"):
                part = f"column {part}"
            kind, name, definition = part.strip().split(maxsplit=2)
            yield kind, name, definition
            part = ""

    def shipped(self) -> list[str]:
        """The columns that the shipper reads from the file."""
        return [
            name
            for kind, name, definition in self.parts()
            if kind == "column" and name not in _BOOKKEEPING and " alias " not in definition
        ]


_SOURCE = "instance LowCardinality(String), file UInt32"
# `claim` tells the rows of an instance's present file from those of a file that it has replaced.
_VERSIONED = f"{_SOURCE}, claim UInt64, version UInt64"
_BY_TRACE = "index by_trace trace_id type bloom_filter(0.001) granularity 1"
_JOB = """
  seq Int64 codec(Delta, ZSTD(3)), id String, queue LowCardinality(String),
  name LowCardinality(String), created_at Int64 codec(Delta, ZSTD(3)), attempts Int64, stalls Int64,
  error_group LowCardinality(String), last_error String, payload LowCardinality(String),
  trace_id String, otel_trace_id String, execution_depth Int64, parent_queue LowCardinality(String),
  parent_id String, root_queue LowCardinality(String), root_id String,
  worker LowCardinality(String), scheduler_id String, data String, opts String, stacktrace String,
  runs String, logs String, progress String
"""


def _words(usual: str, more: str, *columns: str) -> str:
    """A row's folded words. `search_text` holds them only where they are not the usual columns.

    The index is on `terms`, which adds the words of results and logs. shipping/folding.py fills
    the folded form of each of the `columns`. Before 26.9, ClickHouse passes over an index whose
    expression has `x = ''` in place of `empty(x)`.
    """
    return f"""
      search_text String, words String alias lower(if(empty(search_text), {usual}, search_text)),
      {"".join(f"folded_{column} String, " for column in columns)}
      terms String alias words || ' ' || {more},
      index by_term terms type text(tokenizer = splitByNonAlpha),
      index by_creation created_at type minmax
    """


_JOB_TEXTS = ("last_error", "stacktrace", "logs")
_MORE_WORDS = "ifNull(more_words, '')"
USUAL_JOB_WORDS = "id || ' ¶ ' || name || ' ¶ ' || data"
USUAL_ATTEMPT_WORDS = "id || ' ¶ ' || name || ' ¶ ' || error"
UNKNOWN_RUNS = (
    "toInt64(arrayCount(run -> JSONExtractString(run, 4) = 'unknown', JSONExtractArrayRaw(runs)))"
)

TABLES = {
    "jobs": Table(
        f"""
        {_SOURCE}, {_JOB}, state LowCardinality(String), finished_at Int64 codec(Delta, ZSTD(3)),
        duration_ms Nullable(Int64), wait_ms Nullable(Int64), errored UInt8,
        unknown_runs Int64 default {UNKNOWN_RUNS},
        source LowCardinality(String), stream_id Nullable(String),
        finished_on Nullable(Int64) codec(Delta, ZSTD(3)), result String,
        more_words Nullable(String), {_words(USUAL_JOB_WORDS, _MORE_WORDS, *_JOB_TEXTS, "result")},
        {_BY_TRACE}, {projections.OF_JOBS}
        """,
        key="seq, file",
        expires_from="finished_at",
        is_daily=True,
    ),
    "attempts": Table(
        f"""
        {_SOURCE}, seq Int64 codec(Delta, ZSTD(3)), id String, queue LowCardinality(String),
        name LowCardinality(String), created_at Int64 codec(Delta, ZSTD(3)), attempt Int64,
        outcome LowCardinality(String), started_at Nullable(Int64),
        ended_at Int64 codec(Delta, ZSTD(3)), worker LowCardinality(String),
        error_group LowCardinality(String), trace_id String, event_id Nullable(String),
        {projections.OF_ATTEMPTS},
        error String, stack String,
        {_words(USUAL_ATTEMPT_WORDS, "lower(trace_id)", "error", "stack")}
        """,
        key="seq, file",
        expires_from="ended_at",
        is_daily=True,
    ),
    # The failures in `jobs` that a manual retry has completed, apart because `jobs` never changes.
    "resolutions": Table(
        f"{_VERSIONED}, seq Int64, resolved_at Int64", key="seq, file", expires_from="resolved_at"
    ),
    "unfinished": Table(
        f"""
        {_VERSIONED}, deleted UInt8, {_JOB}, {_BY_TRACE},
        status LowCardinality(String), status_since Int64,
        due_at Nullable(Int64), max_attempts Nullable(Int64), deduplication_id String,
        kept_id String, count Int64, dropped_ids String, more_words String,
        {_words(USUAL_JOB_WORDS, "more_words", *_JOB_TEXTS)}
        """,
        key="seq, file",
        expires_from="status_since",
        expires_if=f"status not in {OPEN_STATUSES}",
    ),
    "error_groups": Table(
        f"""
        {_VERSIONED}, id String, first_seen Int64, last_seen Int64, pattern String, sample String
        """,
        key="id, file",
        expires_from="last_seen",
    ),
    "error_queues": Table(
        f"""
        {_VERSIONED}, error_group String, queue String, first_seen Int64, last_seen Int64,
        sample String
        """,
        key="error_group, queue, file",
        expires_from="last_seen",
    ),
    # The groups that hold the errors of an id which earlier rules gave.
    "earlier_groups": Table(
        f"{_VERSIONED}, earlier String, error_group String", key="earlier, error_group"
    ),
    "schedulers": Table(
        f"""
        {_VERSIONED}, deleted UInt8, queue String, scheduler_id String, name String,
        pattern Nullable(String), every_ms Nullable(Int64), tz Nullable(String), status String,
        problem String, next_run_at Nullable(Int64), next_job_id String,
        last_run_at Nullable(Int64), last_state Nullable(String), recent_runs String,
        first_seen Int64, removed_at Nullable(Int64)
        """,
        key="file, queue, scheduler_id",
    ),
    "incidents": Table(
        f"""
        {_VERSIONED}, id Int64, kind String, queue String, subject String, wording String,
        selection String, opened_at Int64, closed_at Nullable(Int64), started_at Int64,
        seen_at Int64, jobs Int64, error_group String, latest_wording String,
        severity LowCardinality(String), peak_at Int64, last_at Int64, follows Nullable(Int64),
        cause Nullable(String), deploy Nullable(String),
        acknowledged_by Nullable(String), muted UInt8
        """,
        key="file, id, opened_at",  # A restored file gives its ids a second time.
        expires_from="greatest(opened_at, seen_at)",
    ),
    "gaps": Table(
        f"""
        {_VERSIONED}, id Int64, queue String, from_ms Int64, to_ms Int64, reason String,
        status String, events_lost Nullable(Int64), jobs_recovered Int64,
        jobs_missing Nullable(Int64)
        """,
        key="file, id, queue, reason",
        expires_from="to_ms",
    ),
    # Without `file` in its key, so that a restored file does not count its jobs a second time.
    "queue_series": Table(
        f"""
        {_VERSIONED}, span Int64, start Int64, queue LowCardinality(String), added Int64,
        waiting Int64, oldest_wait_ms Int64
        """,
        key="span, start, queue, instance",
        expires_from="start",
    ),
    # An instance has found that an `other` follows the same queue. See shipping/copies.py.
    "shared_queues": Table(f"{_VERSIONED}, queue String, other String", "queue, instance, other"),
    # The queues that each file has followed, with their row of `unfinished_coverage`.
    "queues": Table(
        f"""
        {_VERSIONED}, queue String, recorded_since Int64, scanned_at Nullable(Int64),
        unfinished_problem Nullable(String)
        """,
        key="file, queue",
    ),
    # See model/action.py. An action that concerns the whole fleet has no instance.
    "actions": Table(
        f"""
        {_VERSIONED}, id String, kind String, who String, at Int64, subject String, details String
        """,
        key="kind, at, id",
        expires_from="at",
        expires_if="kind not in ('mute', 'unmute')",  # A mute may be for ever.
    ),
    # Which file ships under each name, and how far it has come. See shipping/claim.py.
    "claims": Table(
        f"""
        {_VERSIONED}, generation UInt32, batches UInt64, is_retired UInt8, ttl_days Float64,
        last_seen Int64, lag_ms Int64, read_at Int64, watched_at Int64,
        completed_expired_to Int64, failed_expired_to Int64, attempts_expired_to Int64
        """,
        key="instance, claim",
    ),
    # `format`, `ttl_days` as the tables have it, and `expired_to` as earlier ones left it.
    "meta": Table("key String, value Float64, version UInt64", key="key"),
}

# The time up to which rows may have expired by the time `now`, or 0.
EXPIRED_TO = f"""
select toInt64(greatest(
  maxIf(value, key = 'expired_to'),
  if((argMaxIf(value, version, key = 'ttl_days') as days) > 0, {{now:Int64}} - days * {DAY}, 0)
)) from meta
"""
# The claims of the view `instances`, which takes ClickHouse twice as long to plan.
IS_PRESENT = """claim global in (
  select argMax(claim, (generation, claim)) from claims final
  group by instance having not argMax(is_retired, (generation, claim))
)"""
# What a replaced or retired file left open is no longer known to be so.
_HELD = f"unfinished final where not deleted and (status not in {OPEN_STATUSES} or {IS_PRESENT})"
# Of the rows that the collectors of one queue have for a job, all but the one with the latest news.
_TWINS = f"""
select seq, file from {by_source(f"{_HELD} and queue global in (select queue from shared_queues)")}
qualify instance != first_value(instance) over (
  partition by source, queue, id, created_at, status in {OPEN_STATUSES}
  order by status_since desc, instance
)
"""
VIEWS = {
    "latest_claims": """
        select * from claims final order by instance, generation desc, claim desc
        limit 1 by instance
    """,
    "instances": "select * from latest_claims where not is_retired",
    "present_unfinished": f"""
        select *, words, terms from {_HELD}
          and ((select count() from shared_queues) = 0 or (seq, file) global not in ({_TWINS}))
    """,
    "present_schedulers": f"select * from schedulers final where not deleted and {IS_PRESENT}",
    "present_incidents": f"""
        select * replace (if({IS_PRESENT}, closed_at, ifNull(closed_at, seen_at)) as closed_at)
        from incidents final
    """,
}


def check_server(store: ClickHouse) -> None:
    version = store.client.server_version or ""
    if tuple(map(int, version.split(".")[:2])) < OLDEST_SERVER:
        raise ClickHouseError(
            f"ClickHouse at {store.address} is version {version}. "
            f"Upgrade it to {'.'.join(map(str, OLDEST_SERVER))} or later, for its text index."
        )


def stored_format(store: ClickHouse) -> int:
    """The format of the tables, or 0 if there are none. Refuses one that is newer than ours."""
    try:
        found = int(_get(store, "format"))
    except ClickHouseError as error:
        if error.name in ("UNKNOWN_TABLE", "UNKNOWN_DATABASE"):
            return 0
        raise
    if found > FORMAT:
        raise ClickHouseError(
            f"The tables in ClickHouse have format {found}, and this Hoofprint knows formats up "
            f"to {FORMAT}. Upgrade Hoofprint."
        )
    return found


def check_readable(store: ClickHouse) -> None:
    if not (found := stored_format(store)):
        raise ClickHouseError(
            f"ClickHouse at {store.address} has no history in the database {store.database} yet. "
            "It appears when `hoofprint ship` starts with the same database in CLICKHOUSE_URL."
        )
    if found < FORMAT:
        message = f"The tables in ClickHouse have format {found}, which is too old."
        raise ClickHouseError(f"{message} Upgrade a shipper, which brings them up to date.")


def statements(store: ClickHouse) -> Iterator[str]:
    for name, table in TABLES.items():
        yield f"create table if not exists {store.stored(name)} {_definition(store, table)}"
        if store.cluster:
            # All rows of an instance are on one shard, so that `final` sees every version.
            shard = "cityHash64(key)" if name == "meta" else "cityHash64(instance)"
            yield (
                f"create table if not exists {name} {store.on_cluster}"
                f" as `{store.database}`.{name}_local engine = "
                f"Distributed('{store.cluster}', '{store.database}', {name}_local, {shard})"
            )
    for name, select in (VIEWS | PUBLIC_VIEWS).items():
        yield f"create or replace view {name} {store.on_cluster} as {select}"


def _definition(store: ClickHouse, table: Table) -> str:
    settings = ["default_compression_codec = 'ZSTD(3)'", "materialize_ttl_recalculate_only = 1"]
    settings += DURABLE
    if table.is_daily:
        engine, arguments = "MergeTree", []
        partitions = f"partition by intDiv({table.expires_from}, {DAY})"
        settings += ["index_granularity = 1024", "ttl_only_drop_parts = 1"]
        # ClickHouse then ignores an insert that repeats one of the last so many.
        settings += ["non_replicated_deduplication_window = 10000"] * (not store.cluster)
    else:
        engine, arguments, partitions = "ReplacingMergeTree", ["version"], ""
        # Otherwise an old version could outlive the newer one that says the row is deleted.
        settings += ["min_age_to_force_merge_seconds = 3600"]
    if store.cluster:
        engine = f"Replicated{engine}"
        arguments = ["'/clickhouse/tables/{shard}/{database}/{table}'", "'{replica}'", *arguments]
    return (
        f"({table.columns}) engine = {engine}({', '.join(arguments)}) {partitions}"
        f" order by ({table.key}) settings {', '.join(settings)}"
    )


def ttl_days(store: ClickHouse) -> float:
    """How long rows are kept. 0 is for ever."""
    return _get(store, "ttl_days")


def settle_ttl(store: ClickHouse) -> None:
    """Apply the longest CLICKHOUSE_TTL_DAYS of the fleet, so that one shipper cannot cut it."""
    applied = ttl_days(store)
    # Asked again afterwards, since another shipper may have applied a longer time meanwhile.
    while (days := _longest_ttl(store)) is not None and days != applied:
        # A longer time brings no rows back.
        put(store, "expired_to", store.tuples(EXPIRED_TO, now=now_ms())[0][0], version=now_ms())
        for statement in ttl_statements(store, days):
            store.execute(statement)
        put(store, "ttl_days", days, version=now_ms())
        applied = days


def _longest_ttl(store: ClickHouse) -> float | None:
    sql = "select ttl_days from instances where ttl_days >= 0"
    wanted = [float(days) for (days,) in store.tuples(sql)]
    return 0 if 0 in wanted else max(wanted, default=None)


def ttl_statements(store: ClickHouse, days: float) -> Iterator[str]:
    # A date ends at 2**32, and the rows are kept to then.
    seconds = int(days * DAY / 1000) or 2**32
    for name, table in TABLES.items():
        if table.expires_from:
            ends = f"intDiv({table.expires_from}, 1000) + {seconds}"
            # The mark of a deleted row is needed only until a merge.
            if "deleted" in table.columns:
                ends = f"if(deleted, intDiv({table.expires_from}, 1000) + {DAY // 1000}, {ends})"
            where = f"where {table.expires_if}" if table.expires_if else ""
            yield (
                f"alter table {store.stored(name)}"
                f" modify ttl toDateTime(least({ends}, {2**32 - 1})) {where}"
            )


def _get(store: ClickHouse, key: str) -> float:
    sql = "select argMax(value, version) from meta where key = {key:String}"
    return float(store.tuples(sql, key=key)[0][0])


def put(store: ClickHouse, key: str, value: float, version: int) -> None:
    store.add("meta", [{"key": key, "value": value, "version": version}])
