"""The one way in which the read side turns a request down."""

import logging
from typing import Any

from collector.query.filters import FilterError
from datasette_plugins.internals import DatasetteError

log = logging.getLogger(__name__)


class Refusal(DatasetteError):  # type: ignore[misc]
    """A status and a message that names the cause and the remedy. JSON replies add `details`."""

    def __init__(self, status: int, message: str, title: str | None = None, **details: Any) -> None:
        super().__init__(message, title, status=status, error_dict=details)


def explained(error: Exception, task: str) -> Refusal:
    """What a client is told of an error. The cause of an unforeseen one goes only to the log."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, FilterError):
        return Refusal(400, str(error))
    if isinstance(error, OverflowError):
        return Refusal(400, "A number in this request is too large.")
    log.error("%s failed", task, exc_info=error)
    return Refusal(500, "Hoofprint failed. Its log has the cause.")
