"""The style sheets, scripts and icon, at URLs that change with their content."""

import mimetypes
import zlib
from pathlib import Path

from datasette import Request, Response

from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

_FILES = {path.name: path.read_bytes() for path in (Path(__file__).parents[1] / "static").iterdir()}
_VERSIONS = {name: str(zlib.crc32(content)) for name, content in _FILES.items()}


def asset(site: Site, name: str) -> str:
    return f"{site.urls.path(f'/static/{name}')}?v={_VERSIONS[name]}"


async def serve(request: Request) -> Response:
    if (name := request.url_vars["file"]) not in _FILES:
        raise Refusal(404, "There is no page at this address.")
    # During an upgrade, a replica may be asked for a version that it does not have.
    is_current = request.args.get("v") == _VERSIONS[name]
    headers = {"cache-control": "max-age=31536000, immutable" if is_current else "no-cache"}
    return Response(_FILES[name], headers=headers, content_type=mimetypes.guess_type(name)[0])
