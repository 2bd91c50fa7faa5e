"""What must hold for any text that is given as a query. The tests and the fuzzer share this."""

from collector.model.record import storable
from collector.query.filters import FilterError
from collector.query.parser import QueryError, parse
from collector.query.query_text import bare_id, looser, path, term
from collector.query.tree import AtPath
from collector.store.search import search
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED


def check(db, text):
    """Returns whether the text could be searched for."""
    value = storable(text[:100])
    assert parse(term(path("data", [value]), value)) == AtPath("data", (value,), "exact", value)
    bare_id(text)
    try:
        query = parse(text)
    except QueryError as error:
        assert 0 <= error.position <= len(text)
        return False
    try:
        for table in (JOBS, UNFINISHED, ATTEMPTS):
            list(search.matches(db, table, query, 5))
    except FilterError as error:  # A file refuses one thing that the parser accepts.
        assert str(error).startswith("instance is a field of a fleet only")
        return False
    if loose := looser(text):
        parse(loose)
    return True
