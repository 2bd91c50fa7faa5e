"""A search in the console: the API's filters, and filters on any other column as in Datasette."""

from dataclasses import replace

from collector.history import History
from collector.query.columns import column_filter
from collector.query.filters import Filters
from collector.query.query_text import bare_id
from collector.query.search import from_filters
from collector.query.tree import AllOf, Query
from datasette_plugins.console.parts.page_url import PageUrl


def parse_search(history: History, here: PageUrl, filters: Filters | None = None) -> Query:
    """The page's search, or its column filters together with other `filters`."""
    pairs = here.column_filters()
    # The last two name a finish's root, which tells apart the flows that share a trace id.
    fields = [*history.finishes.fields(), "flow_queue", "flow_id"] if pairs else []
    columns = (column_filter(name, text, fields) for name, text in pairs)
    return AllOf((from_filters(filters or here.filters()), *columns))


def id_search(filters: Filters) -> Filters | None:
    """If the query may be a bare job id, the search for the job with exactly that id."""
    id = bare_id(filters.query) if filters.query and filters.id is None else None
    return replace(filters, query=None, id=id) if id else None
