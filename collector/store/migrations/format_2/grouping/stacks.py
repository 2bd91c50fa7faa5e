"""Reads an error's type, place and root cause from a V8 stack trace or a Python traceback."""

import re
from typing import NamedTuple

import orjson

# What BullMQ stores as the reason when the thrown value has no `message`.
BARE_THROW = "null"
NO_MESSAGE = (BARE_THROW, "undefined")

_V8_HEADER = re.compile(r"([A-Za-z_$][\w$.]{0,99}+(?: \[\w{1,60}+\])?)(?:: ?|\n|\Z)")
_V8_FRAME = re.compile(r"^ {2,8}at (?:async )?(?:([^(\n]{1,200}) \()?(.+)", re.MULTILINE)
_V8_POSITION = re.compile(r":\d+(?::\d+)?\)?(?: \{)?\Z")
_PYTHON_START = "Traceback (most recent call last):\n"
_PYTHON_FRAME = re.compile(r'  File "([^"\n]++)", line \d++, in (.++)(?:\n    .*+)*+\n?')
_PYTHON_CHAIN = re.compile(r"\n\n(?:The above exception was|During handling of the above).*+\n\n")
_PYTHON_MEMBER = re.compile(r"^ *+\+[-+]++ (?:\d++|\.\.\.) -++\n", re.MULTILINE)
_PYTHON_MARGIN = re.compile(r"^ *+(?:\| ?|\+-++$|\+ )", re.MULTILINE)
_LIBRARY = re.compile(r"node_modules|-packages/|/lib/python\d|/Lib/|^(?:node:|internal/|<)|eval at")
# A bundler's content hash, which changes with each build.
_BUILD_HASH = re.compile(r"[.-](?=[A-Za-z_]{0,32}\d|[A-Z]{8}\.)\w{6,}(?=\.[cm]?js\Z)")


class Stack(NamedTuple):
    type: str = ""
    message: str = ""
    place: str = ""  # The innermost function of the application, and its file. Never a line.
    cause: "Stack | None" = None


def own_stack(error: str, stacktrace: str, throws: int) -> str:
    """The newest of a job's stacks, unless a stall or a throw without one came after it."""
    stacks: list[str] = orjson.loads(stacktrace)
    if not stacks or error in NO_MESSAGE:
        return stacks[-1] if stacks and read_stack(stacks[-1]).message == error else ""
    is_own = len(stacks) >= throws or (error and error[:100] in stacks[-1])
    return stacks[-1] if is_own else ""


def read_stack(text: str) -> Stack:
    return _python(text) if _PYTHON_START in text[:200] else _v8(text)


def parse_stack(text: str, message: str) -> Stack:
    """What the stack says about the error with this message.

    A stall or a thrown string adds no stack, so a job's newest one may be an earlier attempt's.
    Such a stack lacks the message, and is ignored.
    """
    stack = read_stack(text)
    if message in NO_MESSAGE:
        return stack if stack.message == message else Stack()
    start = message.strip().partition("\n")[0][:40]
    return stack if not stack.message or start in f"{stack.type}: {stack.message}" else Stack()


def _v8(text: str) -> Stack:
    frames = list(_V8_FRAME.finditer(text))
    head = text[: frames[0].start() if frames else None].rstrip()
    header = _V8_HEADER.match(head)
    place = ""
    for frame in frames:
        path, positioned = _V8_POSITION.subn("", frame[2][-300:].rstrip())
        if positioned and not _LIBRARY.search(frame[2]):
            place = _place(_v8_function(frame[1] or ""), path)
            break
    return Stack(header[1], head[header.end() :], place) if header else Stack("", head, place)


def _v8_function(name: str) -> str:
    """The function's own name. Its receiver and alias depend on how it was called."""
    name = name.partition(" [as ")[0].removeprefix("new ").rpartition(".")[2]
    return name if len(name) > 2 else ""  # A minifier's names change with each build.


def _python(text: str) -> Stack:
    if "Exception Group Traceback" in text:
        # A task group only wraps its tasks' errors, of which the first stopped the others.
        outer, *members = (_PYTHON_MARGIN.sub("", part) for part in _PYTHON_MEMBER.split(text))
        first = next((part for part in members if "Exception Group Traceback" not in part), "")
        group = _exception(_PYTHON_CHAIN.split(outer)[-1])
        member = _exception(_PYTHON_CHAIN.split(first)[-1])
        return group._replace(place=member.place or group.place, cause=member if first else None)
    chain = _PYTHON_CHAIN.split(text)
    return _exception(chain[-1])._replace(cause=_exception(chain[0]) if chain[1:] else None)


def _exception(text: str) -> Stack:
    place, end = "", 0
    for frame in _PYTHON_FRAME.finditer(text):
        end = frame.end()
        if not _LIBRARY.search(frame[1].replace("\\", "/")):
            place = _place(frame[2], frame[1])
    name, _, message = re.sub(r"\A  \[Previous line.*\n", "", text[end:]).strip().partition(":")
    return Stack(name.partition("\n")[0].rpartition(".")[2][:100], message.strip(), place)


def _place(function: str, path: str) -> str:
    """Only the file's name counts, because its folder may be named after the release."""
    file = _BUILD_HASH.sub("", path.replace("\\", "/").rpartition("/")[2][-100:])
    return f"{function[:100]} in {file}" if function and not function.startswith("<") else file
