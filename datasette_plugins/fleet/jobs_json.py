"""/history/jobs.json in a fleet, as far as the shipped dashboard's slowest jobs need it."""

from datasette import Request, Response

from collector.history import HistoryReader
from collector.history.finishes import Preview
from datasette_plugins.console import result_window
from datasette_plugins.console.jobs import page_of_window, page_size
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import json_response


async def jobs_json(site: Site, request: Request) -> Response:
    here = result_window.search_url("", request.query_string)
    if here.get("_shape") != "array":
        raise Refusal(400, "In a fleet this address needs _shape=array. /v1/search has pages.")

    def read(reader: HistoryReader) -> list[Preview]:
        window = result_window.find(reader, here, waits=True)
        keys, _ = page_of_window(reader, here, window, page_size(here))
        return reader.finishes.previews(keys, 0)

    rows = await site.history.read(read)
    # The file's table calls the key `seq`.
    return json_response([{**row, "seq": row["record"]} for row in rows])
