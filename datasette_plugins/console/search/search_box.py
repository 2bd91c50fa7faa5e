"""Links that add a term to the search box, or take one away."""

import re
from contextlib import suppress

from markupsafe import Markup

from collector.model.record import storable
from collector.query import query_text
from collector.query.parser import QueryError, parse
from collector.query.tree import AllOf, Query
from datasette_plugins.console.parts.page_url import PageUrl

_LONGEST_VALUE = 200
# It is not draggable, so that its text can be selected.
_VALUE_LINK = Markup(
    '<a class="value" href="%s" data-field="%s" data-term="%s" draggable="false">%s</a>'
)


def value_term(field: str, value: str | bool | None) -> str:
    """The term for a value, or for its start if the whole would not fit a query."""
    if isinstance(value, str) and len(value) > _LONGEST_VALUE:
        return storable(query_text.term(field, value[:_LONGEST_VALUE]) + "*")
    return storable(query_text.term(field, value))


def value_link(here: PageUrl, field: str, value: str | bool | None, label: str) -> Markup:
    """A link to the jobs with this value. search.js offers the other choices from its data."""
    term = value_term(field, value)
    target = here.replace(query=query_text.narrowed(here.filters().query, term))
    return _VALUE_LINK % (target, field, term, label)


def with_term(here: PageUrl, term: str) -> PageUrl:
    if requires(here, term):
        return here.replace()
    return here.replace(query=query_text.narrowed(here.filters().query, term))


def without_term(here: PageUrl, term: str) -> PageUrl:
    rest = _rest(here.filters().query or "", term)
    return here.replace() if rest is None else here.replace(query=rest)


def requires(here: PageUrl, term: str) -> bool:
    return _rest(here.filters().query or "", term) is not None


def _rest(query: str, term: str) -> str | None:
    """The query without the term. None if the term is absent, quoted or only an alternative."""
    rest = re.sub(rf"(?<!\S){re.escape(term)}(?:\s+|$)", "", query, count=1).strip()
    with suppress(QueryError):
        if rest != query and _required(query) == _required(rest) | _required(term):
            return rest
    return None


def _required(text: str) -> set[Query]:
    def terms(query: Query) -> set[Query]:
        return set().union(*map(terms, query.terms)) if isinstance(query, AllOf) else {query}

    return terms(parse(text)) if text else set()
