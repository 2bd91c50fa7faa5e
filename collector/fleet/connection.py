"""One connection to ClickHouse, through clickhouse-connect. One thread uses it at a time."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import orjson

from collector.core import extras
from collector.core.errors import HoofprintError, UsageError
from collector.core.settings import Settings

if TYPE_CHECKING:
    from clickhouse_connect.driver import Client

T = TypeVar("T")
Reply = tuple[Sequence[str], Sequence[Sequence[Any]]]  # The names of the columns, and the rows.

DEFAULT_DATABASE = "hoofprint"
_MOST_REMEMBERED = 1000  # Rows of one reply.
_CONNECT_SECONDS = 5
_NO_TABLES = "Start `hoofprint ship`, which creates the tables, or check CLICKHOUSE_URL's database."
_REMEDIES = {
    "AUTHENTICATION_FAILED": "Check the user and the password in CLICKHOUSE_URL.",
    "REQUIRED_PASSWORD": "Give a user and a password in CLICKHOUSE_URL.",
    "ACCESS_DENIED": "Grant that to the user in CLICKHOUSE_URL; docs/fleet.md lists the grants.",
    "READONLY": "This needs a user who may write; docs/fleet.md lists the grants.",
    "CLUSTER_DOESNT_EXIST": "Set CLICKHOUSE_CLUSTER to a name in ClickHouse's `system.clusters`.",
    "UNKNOWN_DATABASE": _NO_TABLES,
    "UNKNOWN_TABLE": _NO_TABLES,
}
_WRITING = {"wait_for_async_insert": 1, "mutations_sync": 2}
# An insert counts once most replicas have it. Writers use the first replica that is up, so they
# see their own rows. Sequential consistency would allow only one insert at a time in each table,
# for the whole fleet.
_ON_A_CLUSTER = {
    "distributed_foreground_insert": 1,
    "insert_quorum": "auto",
    "insert_quorum_parallel": 1,
    "load_balancing": "in_order",
    "prefer_localhost_replica": 0,
}
# ClickHouse Cloud spreads requests over its replicas. A single server ignores this.
_OTHERWISE = {"select_sequential_consistency": 1}


class ClickHouseError(HoofprintError):
    """ClickHouse is away or refused a statement. `name` and `cause` are its words for a refusal."""

    def __init__(self, message: str, name: str | None = None, cause: str = "") -> None:
        super().__init__(message)
        self.name = name
        self.cause = cause


class ClickHouse:
    """Values are bound by ClickHouse itself, as in `rows("select {id:String}", id="7")`."""

    def __init__(
        self, settings: Settings, limits: Mapping[str, object] = {}, reply_seconds: int = 120
    ) -> None:
        """`limits` are settings for every statement, as far as the user may change them."""
        dsn = check_installed(settings)
        url = urlsplit(dsn)
        self.is_embedded = url.scheme == "chdb"
        self.address = url.path if self.is_embedded else url.netloc.rpartition("@")[2]
        self.database = "" if self.is_embedded else url.path.strip("/")
        self.database = self.database or DEFAULT_DATABASE
        self.cluster = settings.clickhouse_cluster
        self._replies: dict[object, Reply] | None = None
        with self.explained():
            self.client = _client(dsn, reply_seconds)
            self.client.database = self.database
            known = self.client.server_settings
            self.fixed_limits = [name for name in limits if name in known and known[name].readonly]
            for name, value in limits.items():
                if name in known and name not in self.fixed_limits:
                    self.client.set_client_setting(name, value)

    def rows(self, sql: str, /, **values: object) -> list[dict[str, Any]]:
        names, rows = self._query(sql, values)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def tuples(self, sql: str, /, **values: object) -> Sequence[Sequence[Any]]:
        return self._query(sql, values)[1]

    def _query(self, sql: str, values: dict[str, object]) -> Reply:
        key = sql, repr(values)
        if self._replies and key in self._replies:
            return self._replies[key]
        with self.explained():
            result = self.client.query(sql, values)
            reply = result.column_names, result.result_rows
        if self._replies is not None and len(reply[1]) <= _MOST_REMEMBERED:
            self._replies[key] = reply
        return reply

    @contextmanager
    def remembering(self, replies: dict[object, Reply] | None) -> Iterator[None]:
        """Keep short replies there, and take them from there. Even the least costs milliseconds."""
        self._replies = replies
        try:
            yield
        finally:
            self._replies = None

    def stream(self, sql: str, /, **values: object) -> Iterator[Sequence[Any]]:
        """For more rows than memory should hold. Ask nothing else until they are read."""
        with self.explained(), self.client.query_rows_stream(sql, values) as rows:
            yield from rows

    def execute(self, sql: str, /, **values: object) -> None:
        # Not `command`, which puts values of any size in the URL, and does not ask the server to
        # hold its reply's status back until every host of a cluster has answered.
        with self.explained():
            self.client.raw_query(sql, values)

    def insert(self, table: str, columns: Sequence[str], lines: bytes, **settings: object) -> None:
        """Each line is a row as a JSON array."""
        with self.explained():
            self.client.raw_insert(table, columns, lines, dict(settings), "JSONCompactEachRow")

    def add(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Insert rows that all have the same columns, in the same order."""
        if rows:
            lines = b"\n".join(orjson.dumps(list(row.values())) for row in rows)
            self.insert(table, list(rows[0]), lines)

    def create_database(self) -> None:
        # Asking first lets a user without the right to create it go on where it exists.
        with self.explained():
            if not self.client.command(f"exists database `{self.database}`", use_database=False):
                sql = f"create database if not exists `{self.database}` {self.on_cluster}"
                self.client.command(sql, use_database=False)

    @property
    def on_cluster(self) -> str:
        return f"on cluster `{self.cluster}`" if self.cluster else ""

    def stored(self, table: str) -> str:
        """The table that holds the rows, as `alter table` and the like have to name it."""
        return f"{table}_local {self.on_cluster}" if self.cluster else table

    def close(self) -> None:
        self.client.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the client's exceptions into one that names the cause and the remedy."""
        from clickhouse_connect.driver import exceptions

        try:
            yield
        except (exceptions.Error, exceptions.StreamFailureError) as error:
            name = getattr(error, "name", None)
            cause = re.sub(r"(?s)^.*?DB::Exception: | \(version .*| \(for url .*", "", str(error))
            if name:
                message = f"ClickHouse at {self.address} refused: {cause} {_REMEDIES.get(name, '')}"
            elif self.is_embedded:
                message = (
                    f"The embedded ClickHouse in {self.address} failed: {cause}. "
                    "Only one process at a time can use that folder."
                )
            else:
                message = (
                    f"ClickHouse at {self.address} does not answer: {_root(error)}. Check that it "
                    "runs, and that CLICKHOUSE_URL names its HTTP port, such as 8123 or 8443."
                )
            raise ClickHouseError(message.strip(), name, cause if name else "") from error


def for_writing(settings: Settings, reply_seconds: int = 120, **more: object) -> ClickHouse:
    options = _WRITING | (_ON_A_CLUSTER if settings.clickhouse_cluster else _OTHERWISE)
    return ClickHouse(settings, options | more, reply_seconds)


def in_parameters(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Parts that fit one parameter, which holds 128 KiB, if each value is a number or an id."""
    return (values[start : start + 5000] for start in range(0, len(values), 5000))


def check_installed(settings: Settings) -> str:
    """CLICKHOUSE_URL, or an error if it is not set or its extra is not installed."""
    if not (url := settings.clickhouse_url):
        raise UsageError("Set CLICKHOUSE_URL, such as https://user:password@clickhouse:8443.")
    extras.require("CLICKHOUSE_URL", "chdb" if url.startswith("chdb:") else "clickhouse")
    return url


def _client(dsn: str, reply_seconds: int) -> "Client":
    import clickhouse_connect
    from clickhouse_connect.driver.exceptions import ProgrammingError

    for library in ("clickhouse_connect", "urllib3"):  # We report each failure once, ourselves.
        logging.getLogger(library).setLevel(logging.CRITICAL)
    url = urlsplit(dsn)
    if url.scheme == "chdb":
        # Its start can fail by chance with CANNOT_STATVFS, as it allocates before it reads errno.
        with suppress(ProgrammingError):
            return clickhouse_connect.get_client(dsn=dsn)
        return clickhouse_connect.get_client(dsn=dsn)
    return clickhouse_connect.get_client(
        dsn=url._replace(path="").geturl(),  # The database may not exist yet.
        interface=url.scheme,
        connect_timeout=_CONNECT_SECONDS,
        send_receive_timeout=reply_seconds,
        autogenerate_session_id=False,  # A session would tie us to one server behind a balancer.
        query_retries=0,
    )


def _root(error: BaseException) -> str:
    """The innermost cause, since the outer ones quote the request with its parameters."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.partition(" (for url")[0][:300].rstrip(". ")
