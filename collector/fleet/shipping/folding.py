"""What a search needs of a row and ClickHouse cannot work out: its folded text."""

import sqlite3
from collections.abc import Iterable

from collector.query.text import FIELD_BREAK, error_name, fold, searchable
from collector.store.write.more_words import run_errors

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
    db.create_function("folded_json", 1, _folded_json)
    db.create_function("folded_text", 1, lambda text: _unless_stored(text, [text]))
    db.create_function("folded_errors", 2, _folded_errors)


def _folded_json(stored: str) -> str:
    return "" if stored in ("", "[]") else _unless_stored(stored, searchable(stored))


def _folded_errors(error: str, runs: str) -> str:
    texts = [*([error, *error_name(error)] if error else []), *run_errors(runs)]
    return _unless_stored(error, dict.fromkeys(texts))


def _unless_stored(stored: str, texts: Iterable[str]) -> str:
    """Empty where the column itself will do, and only there."""
    text = FIELD_BREAK.join(map(fold, texts))
    return "" if text == stored else text or " "
