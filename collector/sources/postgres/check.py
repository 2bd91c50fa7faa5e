"""What `hoofprint check` says of PostgreSQL."""

from collections.abc import Iterator

from collector.core.errors import SourceDown
from collector.core.wording import counted, show_size, some_of
from collector.model.queues import Queue
from collector.sources.findings import Finding, fail, ok, warn
from collector.sources.postgres.database import KNOWN_VERSION, Database
from collector.sources.postgres.replication import try_to_connect
from collector.sources.postgres.slot import read_slot, removal_sql, set_up_sql


def check_access(db: Database) -> Iterator[Finding]:
    sql = """select current_setting('server_version'), current_user, current_database(),
      pg_is_in_recovery(), has_table_privilege('job', 'insert, update, delete')"""
    [(version, user, database, is_standby, may_write)] = db.select("check", sql)
    server = f"PostgreSQL {version}{', a standby,' if is_standby else ''}"
    yield ok(f"{server} lets {user} read the schema {db.schema} of {database}.")
    if may_write and not is_standby:
        yield ok(f"{user} could also write to it. Hoofprint needs only USAGE and SELECT.")
    if warning := db.version_warning:
        yield warn(warning)
    else:
        yield ok(f"BullMQ's schema has version {db.version}, of {KNOWN_VERSION} known.")


def check_slot(db: Database) -> Iterator[Finding]:
    if not (name := db.settings.postgres_slot):
        yield ok(
            "None is used, so the tables are polled. To lose nothing, set POSTGRES_SLOT=hoofprint "
            f"and run these one by one: {set_up_sql(db)}"
        )
    elif (slot := read_slot(db)).problem:
        yield fail(slot.problem or "")
    else:
        try:
            try_to_connect(db)
        except SourceDown as error:
            yield fail(str(error))
        level = warn if 2 * slot.retained_bytes > slot.limit_bytes else ok
        yield level(
            f"The slot {name} retains {show_size(slot.retained_bytes)} of WAL, and is given up "
            f"at {show_size(slot.limit_bytes)}."
        )
    yield ok(f"To remove a slot that is no longer read, run: {removal_sql(db)}")


def check_queues(db: Database, queues: list[Queue]) -> Iterator[Finding]:
    if queues:
        names = some_of([queue.label for queue in queues])
        yield ok(f"Found {counted(len(queues), 'queue')}: {names}.")
    else:
        yield warn(
            f"No queue in the schema {db.schema} has had an event yet, or QUEUE_INCLUDE and "
            "QUEUE_EXCLUDE leave them all out. A queue is followed from its first job on."
        )
