"""CSV as a spreadsheet needs it, for the links that add `_spreadsheet`. Scripts get exact text."""

import codecs
import json
import re

from datasette_plugins.history.pools import REQUEST
from datasette_plugins.web.asgi import Message, Send

EXACT_BELOW = 10**15  # A spreadsheet keeps 15 digits.
# An escaped backslash is matched too, so that what follows it is not taken for an escape.
_ESCAPES = re.compile(r"\\\\|(?:\\u(?!00[0-9])[0-9a-fA-F]{4})+")
# Depending on its locale, a spreadsheet reads such text as a number, an amount, a date or a time.
_NUMBER_LIKE = re.compile(r"(?=.*?[0-9])[-+0-9.,:/%$€£() ]++([eE][-+]?[0-9]+)?")
# Numbers and dates as Python and SQL write them. People want to sort and sum these.
_NUMBER_OR_DATE = re.compile(
    r"""
    -? (0 | [1-9][0-9]{0,14})
    | -? (0 | [1-9][0-9]{0,15}) \. (0 | [0-9]*[1-9])
    | -? [1-9] (\.[0-9]+)? e [-+] [0-9]{2,3}
    | [0-9]{4}-[0-9]{2}-[0-9]{2} (\ [0-9]{2}:[0-9:.]+)?
    """,
    re.VERBOSE,
)
_LONGEST_CELL = 32_000  # Excel's limit is 32,767, counted in UTF-16.
_CUT_CELL = " … [cut to fit a cell; JSON has all of it]"
_CUT_FILE = b"[Cut here: there are more rows. Narrow the query or page through its JSON.]\r\n"


def as_download(send: Send) -> Send:
    """Turn a reply of whole CSV rows into a download. Any other reply is left as it is."""
    has_rows = False

    async def send_adapted(message: Message) -> None:
        nonlocal has_rows
        if message["type"] == "http.response.start":
            has_rows = message["status"] == 200
            await send(_with_headers(message) if has_rows else message)
            if has_rows:  # Without this mark, Excel does not read the file as UTF-8.
                mark = codecs.BOM_UTF8
                await send({"type": "http.response.body", "body": mark, "more_body": True})
            return
        if has_rows and not message.get("more_body") and REQUEST.get().is_truncated:
            message = {**message, "body": message.get("body", b"") + _CUT_FILE}
        await send(message)

    return send_adapted


def _with_headers(start: Message) -> Message:
    headers = {name.lower(): value for name, value in start["headers"]}
    headers[b"content-type"] = b"text/csv; charset=utf-8"
    headers.setdefault(b"content-disposition", b'attachment; filename="history.csv"')
    return {**start, "headers": list(headers.items())}


def adapted(text: str) -> str:
    """A cell that a spreadsheet shows as it was meant."""
    if text.startswith(("{", "[", '"')):
        text = _ESCAPES.sub(_decode, text) if "\\u" in text else text
    elif _NUMBER_LIKE.fullmatch(text) and not _NUMBER_OR_DATE.fullmatch(text):
        text = f"'{text}"
    if 2 * len(text) > _LONGEST_CELL and len(units := text.encode("utf-16-le")) > 2 * _LONGEST_CELL:
        text = units[: 2 * _LONGEST_CELL].decode("utf-16-le", "ignore") + _CUT_CELL
    return text


def _decode(escapes: re.Match[str]) -> str:
    """Python writes `ë` as an escape. Half of a surrogate pair has no other form, and stays."""
    text: str = json.loads(f'"{escapes[0]}"')
    return escapes[0] if re.search(r"[\\\ud800-\udfff]", text) else text
