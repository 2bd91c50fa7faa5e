"""Plugin: keeps job text from becoming a formula in any CSV reply, Datasette's own included."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from datasette import Request, hookimpl

from datasette_plugins.console.stock import spreadsheet
from datasette_plugins.history.pools import REQUEST, give_way
from datasette_plugins.web.asgi import App, Message, Receive, Scope, Send

_FIELD = re.compile(r'"((?:[^"]++|"")*+)"|[^,\r\n]+')
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]", re.ASCII)
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")
# Where the list separator is a semicolon or tab, an unquoted one would start a new cell.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_CUT_FILE = b"[Cut here: there are more rows. Narrow the query or page through its JSON.]\r\n"
_EXPORT = "/console.csv"  # It writes with `safe_csv`, which is far quicker than mending its rows.


def safe_csv(rows: Iterable[Sequence[Any]], for_spreadsheet: bool) -> str:
    """Rows as CSV, with an apostrophe before each field that a spreadsheet would run."""
    columns = []
    for column in zip(*rows, strict=True):  # Most columns have few values.
        fields = {value: _field(value, for_spreadsheet) for value in set(column)}
        columns.append(map(fields.__getitem__, column))
    return "".join([",".join(row) + "\r\n" for row in zip(*columns, strict=True)])


def escape_formulas(rows: bytes, for_spreadsheet: bool = False) -> bytes:
    """Whole rows that another has written, as `safe_csv` would have them."""

    def mended(field: re.Match[str]) -> str:
        text = field[0] if field[1] is None else field[1].replace('""', '"')
        return _field(text, for_spreadsheet) or field[0]

    return _FIELD.sub(mended, rows.decode()).encode()


def _field(value: object, for_spreadsheet: bool) -> str:
    if value is None or (type(value) is int and abs(value) < spreadsheet.EXACT_BELOW):
        return "" if value is None else str(value)
    text = original = str(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    if for_spreadsheet:
        text = spreadsheet.adapted(text)
    if text is not original or _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


@hookimpl  # type: ignore[untyped-decorator]
def asgi_wrapper() -> Callable[[App], App]:
    return lambda app: partial(_guarded, app)


async def _guarded(app: App, scope: Scope, receive: Receive, send: Send) -> None:
    if not scope["path"].endswith(".csv"):
        await app(scope, receive, send)
        return
    for_spreadsheet = bool(Request(scope, receive).args.get("_spreadsheet"))
    has_rows = is_download = False

    async def send_safely(message: Message) -> None:
        nonlocal has_rows, is_download
        if message["type"] == "http.response.start":
            headers = {name.lower(): value for name, value in message["headers"]}
            has_rows = headers.get(b"content-type", b"").startswith((b"text/csv", b"text/plain"))
            if is_download := for_spreadsheet and message["status"] == 200:
                headers[b"content-type"] = b"text/csv; charset=utf-8"
                headers.setdefault(b"content-disposition", b'attachment; filename="history.csv"')
                await send({**message, "headers": list(headers.items())})
                # Without this mark, Excel does not read the file as UTF-8.
                message = {"type": "http.response.body", "body": BOM_UTF8, "more_body": True}
            await send(message)
            return
        body = message.get("body", b"")
        if has_rows and scope["path"] != _EXPORT:  # Datasette sends whole rows in each message.
            await give_way()
            body = escape_formulas(body, for_spreadsheet)
        if is_download and not message.get("more_body") and REQUEST.get().is_truncated:
            body += _CUT_FILE
        await send({**message, "body": body})

    await app(scope, receive, send_safely)
