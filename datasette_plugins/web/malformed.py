"""Clear replies to the requests that Datasette would read whole, or answer with a 500."""

import re

from datasette import Request, Response

from datasette_plugins.web.asgi import MCP, json_error

MAX_BODY_BYTES = 65_536


def reply_to(request: Request) -> Response | None:
    headers = request.headers
    # Some MCP clients send chunks. That route applies the limit itself, as it reads.
    is_unbounded = "transfer-encoding" in headers and not MCP.match(request.path)
    if is_unbounded or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        message = f"No request here takes a body over {MAX_BODY_BYTES} bytes, or in chunks."
        return json_error(413, message)
    if request.path in ("/history.csv", "/history.blob") and not request.args.get("sql"):
        return json_error(400, "This format needs a query. Give one in the sql parameter.")
    if not re.fullmatch("[0-9]{0,9}", request.args.get("_timelimit", "")):
        return json_error(400, "_timelimit takes a whole number of milliseconds.")
    if headers.get("content-type", "").startswith("multipart/"):
        return json_error(400, "A form is taken as application/x-www-form-urlencoded only.")
    return None
