"""Error groups: one for each cause, from an error's type, message and place in the application.

A group depends on nothing but the error, its stack and its job, so collectors agree on its id.
"""

import functools
import hashlib
import re
from typing import NamedTuple

from collector.grouping.formats import summary
from collector.grouping.own_values import own_values, without_own_values
from collector.grouping.stacks import NO_MESSAGE, Stack, parse_stack, read_stack
from collector.grouping.values import PLACEHOLDERS, without_values

SAMPLE_LENGTH = 500  # Of the error that is kept as an example of its group.
NOT_AN_ERROR = "A value that is not an Error was thrown"
_MAX_MESSAGE = 8192
_MAX_STACK = 32768
_MAX_SUMMARY = 1000
_MAX_PATTERN = 300
_ANSI = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]")
_CUT = re.compile(r" \[cut from \d+ bytes\]\Z")


class Group(NamedTuple):
    id: str
    pattern: str


def group_of(message: str, stack: str = "", payload: str = "", value: str = "") -> Group:
    """The group of a failure's reason and its stack trace. All texts are already redacted.

    `value` is a word of the pattern that other errors have shown to be a value.
    """
    message = _ends(message, _MAX_MESSAGE, "\n")
    values = own_values(message, payload) + ((value,) if value else ())
    return _group_of(message, _ends(stack, _MAX_STACK, "\n"), values)


def message_group(message: str, stack: str, payload: str = "", value: str = "") -> str:
    """The id of the group that this throw would have if its stack had not been read."""
    # An error without a message is stored under its type, which only the stack tells.
    is_type = len(message) < 200 and read_stack(stack[-_MAX_STACK:])[:2] == (message, "")
    return group_of("" if is_type else message, "", payload, value).id


def remainder_of(earlier: str) -> str:
    """The id of the stored rows of a group that new rules have split. Its own selects all parts."""
    return hashlib.blake2b(earlier.encode(), digest_size=8).hexdigest()


@functools.lru_cache(maxsize=256)
def _group_of(message: str, stack_text: str, values: tuple[str, ...]) -> Group:
    message, cut = _CUT.subn("", _ANSI.sub("", message))
    stack = parse_stack(_CUT.sub("", _ANSI.sub("", stack_text)), message)
    # The stack has room for the end of a long message, where its cause may stand.
    if stack.message and (cut or not message):
        message = _ends(stack.message, _MAX_MESSAGE, "\n")
    elif not stack.message and message == stack.type:
        message = ""  # An error without a message is stored under its type.
    what = _describe(stack, message, values)
    if stack.cause and (cause := _describe(stack.cause, stack.cause.message, values)):
        repeated = _pattern(stack.cause.message, values) in what
        if not repeated or stack.cause.type != stack.type:
            what += f", caused by {stack.cause.type if repeated else cause}"
    # The same place may hold a number in one job and an id, or a list of them, in the next.
    key = f"{PLACEHOLDERS.sub('*', what)}\n{stack.place}"
    digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=8).hexdigest()
    where = f" ({stack.place})" if stack.place else ""
    return Group(digest, _ends(what, _MAX_PATTERN, " … ") + where)


def _describe(stack: Stack, message: str, values: tuple[str, ...]) -> str:
    if message in NO_MESSAGE and not stack.type:
        return NOT_AN_ERROR
    text = _pattern(message, values)
    if stack.type in ("", "Error", "error", "Exception") or text.startswith(stack.type):
        return text or "An error without a message"
    return f"{stack.type}: {text}" if text else stack.type


def _pattern(message: str, values: tuple[str, ...]) -> str:
    text = _ends(" ".join(summary(message).split()), _MAX_SUMMARY, " ")
    return without_own_values(without_values(text), values)


def _ends(text: str, limit: int, joint: str) -> str:
    """The start and the end of a long text, since a cause may stand at either."""
    return text if len(text) <= limit else text[: limit // 2] + joint + text[-(limit // 2) :]
