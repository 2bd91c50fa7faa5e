"""What a search needs of a row and ClickHouse cannot work out: its folded text."""

import sqlite3
from functools import partial
from typing import Literal

from collector.query.text import FIELD_BREAK, fold
from collector.store.search.row_tests import texts_of
from collector.store.search.searched_tables import StoredText

# Most jobs have none of these texts, and a call into Python costs more than the test for that.
# In `runs`, an error follows the name of its worker.
_HAS_ERROR = """last_error != '' or runs glob '*",*"*'"""
# These columns of ClickHouse, with their SQL on the file.
COLUMNS = {
    "folded_last_error": f"iif({_HAS_ERROR}, folded_errors(last_error, runs), '')",
    "folded_stacktrace": "iif(stacktrace = '[]', '', folded_json(stacktrace))",
    "folded_logs": "iif(logs = '', '', folded_json(logs))",
    "folded_result": "folded_json(result)",
    "folded_error": "folded_errors(error, '')",
    "folded_stack": "folded_text(stack)",
}


def register(db: sqlite3.Connection) -> None:
    db.create_function("folded_json", 1, partial(_folded, "json"))
    db.create_function("folded_text", 1, partial(_folded, "plain"))
    db.create_function("folded_errors", 2, _folded_errors)


def _folded(kind: Literal["json", "plain"], stored: str) -> str:
    if stored in ("", "[]"):
        return ""
    return _unless_stored(stored, texts_of(StoredText("", kind), stored))


def _folded_errors(error: str, runs: str) -> str:
    texts = texts_of(StoredText("", "error"), error) + texts_of(StoredText("", "runs"), runs)
    return _unless_stored(error, tuple(dict.fromkeys(texts))) if texts else ""


def _unless_stored(stored: str, texts: tuple[str, ...]) -> str:
    """Empty where the column itself will do, and only there."""
    text = FIELD_BREAK.join(map(fold, texts))
    return "" if text == stored else text or " "
