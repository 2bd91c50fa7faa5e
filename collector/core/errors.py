"""Failures that reach the user as one message, each naming its cause and remedy."""


class HoofprintError(Exception):
    exit_code = 1


class UsageError(HoofprintError):
    """A wrong setting or call."""

    exit_code = 2


class SourceDown(HoofprintError):
    """The database of the queues cannot be used for now. The message never holds a password."""


class Refused(HoofprintError):
    """The database of the queues answers, but not this read."""

    def __init__(self, message: str, *, is_malformed: bool = False) -> None:
        super().__init__(message)
        self.is_malformed = is_malformed  # What it holds there is not BullMQ's. No grant helps.
