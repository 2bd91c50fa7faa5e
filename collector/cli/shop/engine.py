"""The embedded ClickHouse behind a port on loopback, so that several processes can share it.

chdb is ClickHouse's real engine, but it cannot listen. This speaks as much of the HTTP interface
as our own client uses. It is for the demo and the tests, and is no server for production.
"""

import base64
import email.policy
import re
import secrets
import tempfile
import threading
from contextlib import closing, suppress
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb

# Parameters that concern the transport, which the engine would refuse as unknown settings.
_TRANSPORT = re.compile(
    r"query(_id)?|database|wait_end_of_query|buffer_size|client_protocol_version"
    r"|.*http.*|session_.*|param_.*"
)
_INSERT = re.compile(rb"(INSERT INTO [^\n]*) (FORMAT \w+)\n")
_USERS = {"shipper": {}, "operator": {}, "reader": {"readonly": "1"}, "console": {"readonly": "2"}}


class Engine(ThreadingHTTPServer):
    def __init__(self, folder: Path, port: int = 0) -> None:
        self._folder = folder
        self._keeper = chdb.connect(str(folder))  # The engine lives while a connection is open.
        self.password = secrets.token_hex(12)
        super().__init__(("127.0.0.1", port), _Handler)
        threading.Thread(target=self.serve_forever, name="engine", daemon=True).start()

    def url(self, user: str = "shipper", database: str = "") -> str:
        """The user `reader` has ClickHouse's `readonly = 1`, and `console` may also set limits."""
        return f"http://{user}:{self.password}@127.0.0.1:{self.server_port}/{database}"

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._keeper.close()

    def run(self, user: str, fields: dict[str, str], statement: bytes) -> bytes:
        """One request's reply. Raises the engine's error."""
        values = {name[6:]: text for name, text in fields.items() if name.startswith("param_")}
        given = {name: text for name, text in fields.items() if not _TRANSPORT.fullmatch(name)}
        with closing(chdb.connect(str(self._folder))) as connection:
            if database := fields.get("database"):
                connection.query(f"use `{database}`")
            for settings in filter(None, (_USERS[user], given)):
                pairs = (f"{name} = '{text}'" for name, text in settings.items())
                connection.query(f"set {', '.join(pairs)}")
            if not (insert := _INSERT.match(statement)):
                return bytes(connection.query(statement.decode(), "TSV", params=values).bytes())
            with tempfile.NamedTemporaryFile() as rows:
                rows.write(memoryview(statement)[insert.end() :])
                rows.flush()
                into, form = (part.decode() for part in insert.groups())
                connection.query(f"{into} FROM INFILE '{rows.name}' {form}")
            return b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Engine

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may leave at any time.
            super().handle()

    def do_POST(self) -> None:
        fields = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get_content_maintype() == "multipart":
            fields, body = fields | _form(self.headers["Content-Type"], body), b""
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        user, _, password = login.decode(errors="replace").partition(":")
        try:
            if user not in _USERS or not secrets.compare_digest(password, self.server.password):
                raise RuntimeError("Code: 516. DB::Exception: Wrong login. (AUTHENTICATION_FAILED)")
            reply = self.server.run(user, fields, fields.get("query", "").encode() + body)
            self.send_response(200)
        except ConnectionError:
            self.close_connection = True
            return
        except Exception as error:
            reply = str(error).encode()
            self.send_response(500)
            code = re.search(r"Code: (\d+)", str(error))
            self.send_header("X-ClickHouse-Exception-Code", code[1] if code else "0")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass


def _form(content_type: str, body: bytes) -> dict[str, str]:
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    parts = BytesParser(policy=email.policy.HTTP).parsebytes(head + body).iter_parts()
    return {
        str(part.get_param("name", header="content-disposition")): bytes(
            part.get_payload(decode=True)
        ).decode()
        for part in parts
    }
