"""One connection to PostgreSQL, on which each statement is a short transaction that only reads."""

import time
from contextlib import suppress
from typing import Any

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict

from collector.core.errors import SourceDown, UsageError
from collector.core.settings import Settings
from collector.model.queues import Queue, QueueNames
from collector.sources.source import Observer

KNOWN_VERSION = 13  # The newest of BullMQ's migrations that the tests have run on.
NOW_MS = "(extract(epoch from clock_timestamp()) * 1000)::bigint"
_CLIENT_VERSION = 6
_TABLES = "migration event job job_log job_dependency scheduler meta rate_limit"
_STATEMENT_SECONDS = 5
# Statistics of a queue's tables are always out of date, so the planner is held to the indexes.
_SESSION = {
    "statement_timeout": f"'{_STATEMENT_SECONDS}s'",
    "transaction_read_only": "on",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}
_REMEDIES = {
    "password": "Check the user and password in POSTGRES_URL.",
    "pg_hba.conf": "Allow this host and user in pg_hba.conf, or add ?sslmode=require to the URL.",
    "timeout": "Check the server's load, and the firewall between it and Hoofprint.",
    "permission denied": "`hoofprint check` prints the grants.",
}


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A server that has frozen cannot enforce its own time limit."""
        return super().wait(gen, interval, timeout or 2 * _STATEMENT_SECONDS)


class Database:
    def __init__(self, settings: Settings, names: QueueNames, observe: Observer) -> None:
        self.settings, self.names, self._observe = settings, names, observe
        self.schema = f'"{settings.postgres_schema}"'
        self.prefix = names.from_label("").prefix  # BullMQ has none here, and the file needs one.
        self.version = 0
        self._connection: _Connection | None = None
        self._preamble = ""
        self._can_listen = self._is_listening = False
        try:
            given = conninfo_to_dict(settings.postgres_url or "")
        except psycopg.Error:  # Its message may quote the password.
            raise UsageError(
                "POSTGRES_URL (--postgres) is not a URL that libpq accepts. Percent-encode the "
                "password, and leave out parameters of other clients, such as Prisma's `schema` "
                "(that goes in POSTGRES_SCHEMA) and `pgbouncer`."
            ) from None
        defaults = {"connect_timeout": _STATEMENT_SECONDS, "application_name": "hoofprint"}
        self._options: dict[str, Any] = defaults | given | {"client_encoding": "utf8"}

    @property
    def version_warning(self) -> str | None:
        if self.version <= KNOWN_VERSION:
            return None
        return (
            f"BullMQ's schema has version {self.version}, and this Hoofprint knows those up to "
            f"{KNOWN_VERSION}. BullMQ marks it as compatible, so it is read. Upgrade Hoofprint."
        )

    def queue_named(self, name: str) -> Queue:
        return self.names.from_any_key(f"{self.prefix}:{name}")

    def open(self, **options: Any) -> _Connection:
        return _Connection.connect(autocommit=True, **self._options | options)

    def select(self, operation: str, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        """A list among the values is sent as JSON."""
        sent = [orjson.dumps(each).decode() if type(each) is list else each for each in values]
        started = time.perf_counter()
        try:
            if not self._connection:
                self._connect()
            rows = self._run(sql, sent)
        except psycopg.Error as error:
            self.close()
            self._observe(operation, time.perf_counter() - started, True)
            raise down(error) from error
        self._observe(operation, time.perf_counter() - started, False)
        return rows

    def now_ms(self) -> int:
        return int(self.select("time", f"select {NOW_MS}")[0][0])

    def listen(self, is_wanted: bool) -> bool:
        """Turn BullMQ's notifications of events on or off. Returns whether they are on."""
        if self._connection and self._is_listening != (is_wanted and self._can_listen):
            self._is_listening = not self._is_listening
            self.select("listen", "listen bullmq_events" if self._is_listening else "unlisten *")
        return self._is_listening

    def wait_for_event(self, seconds: float) -> None:
        assert self._connection
        try:
            list(self._connection.notifies(timeout=seconds, stop_after=1))
        except psycopg.Error as error:
            self.close()
            raise down(error) from error

    def look_again(self) -> None:
        """A server that gives way to another ends its connections, so there is nothing to ask."""

    def close(self) -> None:
        if self._connection:
            with suppress(psycopg.Error):
                self._connection.close()
        self._connection, self._is_listening = None, False

    def _run(self, sql: str, values: list[Any]) -> list[tuple[Any, ...]]:
        assert self._connection
        if not self._preamble:
            answer = self._connection.execute(sql, values)
            return answer.fetchall() if answer.pgresult and answer.pgresult.nfields else []
        cursor = psycopg.ClientCursor(self._connection).execute(self._preamble + sql, values)
        return cursor.set_result(-1).fetchall()

    def _connect(self) -> None:
        self._connection = connection = self.open(prepare_threshold=None)
        session = (_SESSION | {"search_path": self.schema}).items()
        # A pooler makes up its own process id. Its sessions are shared with the application, so
        # there nothing may outlast a transaction: no setting, and no prepared statement.
        sql = "select pg_backend_pid(), pg_is_in_recovery()"
        [(pid, is_standby)] = connection.execute(sql).fetchall()
        self._can_listen = pid == connection.info.backend_pid and not is_standby
        if pid == connection.info.backend_pid:
            sets = "".join(f"set {name} = {value};" for name, value in session)
            connection.execute(f"{sets} set default_transaction_read_only = on")
            self._preamble, connection.prepare_threshold = "", 0
        else:
            self._preamble = "".join(f"set local {name} = {value};" for name, value in session)
        if problem := self._problem():
            self.close()
            raise SourceDown(problem)

    def _problem(self) -> str | None:
        tables = self._run(
            """select relname, quote_ident(current_user),
              has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')
            from pg_namespace n join pg_class c on relnamespace = n.oid
            where nspname = %s and relname = any(%s)""",
            [self.settings.postgres_schema, _TABLES.split()],
        )
        if "migration" not in (name for name, *_ in tables):
            return (
                f"PostgreSQL has no tables of BullMQ in the schema {self.schema}. Check the "
                "database in POSTGRES_URL and POSTGRES_SCHEMA, and that the application has "
                "called runMigrations()."
            )
        if denied := [user for _, user, may_read in tables if not may_read]:
            return (
                f"PostgreSQL does not let {denied[0]} read BullMQ's tables. As their owner, run: "
                f"GRANT USAGE ON SCHEMA {self.schema} TO {denied[0]}; "
                f"GRANT SELECT ON ALL TABLES IN SCHEMA {self.schema} TO {denied[0]};"
            )
        # Where Python's bullmq has made the table, it lacks that column.
        sql = """select coalesce(max(version), 0), max((to_jsonb(m) ->> 'min_client_version')::int)
        from migration m"""
        [(self.version, client_version)] = self._run(sql, [])
        if (client_version or 0) > _CLIENT_VERSION:
            return (
                f"BullMQ's schema in PostgreSQL has version {self.version}, which needs BullMQ "
                f"{client_version}. This Hoofprint reads that of BullMQ {_CLIENT_VERSION}, and "
                f"knows its versions up to {KNOWN_VERSION}. Upgrade Hoofprint."
            )
        return None


def down(error: psycopg.Error, remedy: str = "") -> SourceDown:
    reason = " ".join(str(error).partition("\n")[0].split()).rstrip(".")
    remedies = (text for sign, text in _REMEDIES.items() if sign in reason)
    remedy = remedy or next(remedies, "Check POSTGRES_URL, and that the server runs.")
    return SourceDown(f"PostgreSQL cannot be read: {reason}. {remedy}")
