"""Failures that reach the user as one message, each naming its cause and remedy."""


class HoofprintError(Exception):
    exit_code = 1


class UsageError(HoofprintError):
    """A wrong setting or call."""

    exit_code = 2
