"""Reduces a message to the part that names its cause, by the format that it is written in."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator

_FRAME = re.compile(r"\n\s{1,8}at \S")
_PRISMA = re.compile(r"Invalid `([^`\n]{1,200})` invocation")
_SQL_ROW = re.compile(r"\((?:\$\d++|\?|default|null|, ?)++\)(?:, ?(?=\())?")
_ZOD_ISSUE = re.compile(r"^  \{\n(?: {4}.*+\n)++  \}", re.MULTILINE)
_PYDANTIC = re.compile(r"\d++ validation errors? for (\S++)")
_PYDANTIC_ISSUE = re.compile(r"^(?:(\S.*+)\n)?  \S.*? \[type=(\w++)", re.MULTILINE)
_COMMAND = re.compile(r"Command failed(?: with exit code \d++)?: (\S++)|\w++ exited with code \d++")
_SUBPROCESS = re.compile(
    r"(?s)Command '(?:[\[(]')?([^\s']++).*' ((?:returned|timed|died) [^']++)\Z"
)
_PLAYWRIGHT_TARGET = re.compile(r"waiting for (?:locator|getBy).*+")
# Lines that only quote the data, the query or a manual.
_DETAIL = re.compile(
    r"(?i:detail|hint|context|params|line \d++):|\[(?:SQL|parameters):|\(Background on|"
    r"For (?:more|further) information|[\^~]++\Z"
)
_COMPLAINT = re.compile(
    r"(?i)error|fatal|fail|invalid|unknown|unable|denied|cannot|\bnot?\b|conflict|exception|timeout"
)


def summary(message: str) -> str:
    message = _FRAME.split(message, maxsplit=1)[0].strip()
    if message.startswith("Unexpected token") and message.endswith(" is not valid JSON"):
        # V8 quotes the text without escaping it. A `<` is worth keeping: the text was HTML.
        markup = " <" if message.startswith("Unexpected token '<'") else ""
        return f"Unexpected token{markup} in JSON"
    if process := _SUBPROCESS.match(message):
        return f"Command {process[1].rpartition('/')[2]} {process[2]}"
    if "\n" not in message:
        return message
    lines = [line for line in map(str.strip, message.splitlines()) if line]
    if call := _PRISMA.search(message):
        return f"{call[1]}: {lines[-1]}"  # The lines between show the code or the arguments.
    if message.startswith("Failed query: "):  # Drizzle, whose batches differ in length.
        return re.sub(r"(?:\(…\))++", "(…)", _SQL_ROW.sub("(…)", message.partition("\nparams:")[0]))
    if message.startswith("[") and (issues := _issues(_zod_issues(message))):
        return issues
    if model := _PYDANTIC.match(message):
        return f"{model[1]}: {_issues(_PYDANTIC_ISSUE.findall(message, model.end()))}"
    if "\nCall log:" in message:  # Playwright
        target = _PLAYWRIGHT_TARGET.search(message)
        return f"{lines[0].partition(' resolved to ')[0]} {target[0] if target else ''}"
    if command := _COMMAND.match(message):
        program = f"Command failed: {command[1].rpartition('/')[2]}" if command[1] else command[0]
        return f"{program}: {_complaint([lines[0][command.end() :], *lines[1:]])}"
    if lines[0].endswith(("{", "[")):
        return message  # An object that was printed over several lines.
    details = next((at for at, line in enumerate(lines) if at and _DETAIL.match(line)), len(lines))
    return (
        " ".join(lines[:details]) if details <= 3 else f"{lines[0]} {_complaint(lines[1:details])}"
    )


def _zod_issues(message: str) -> Iterator[tuple[str, str]]:
    """Each issue is parsed alone, because a long list has lost its middle or its end."""
    for text in _ZOD_ISSUE.findall(message):
        with contextlib.suppress(ValueError, KeyError, RecursionError):
            issue = json.loads(text)
            yield str(issue["path"]), str(issue["message"])


def _issues(issues: Iterable[tuple[str, str]]) -> str:
    """Each kind of validation issue once, however many items of a list have it."""
    kinds = set()
    for path, problem in issues:
        field = ".".join(step for step in re.findall(r"[\w-]++", path) if not step.isdecimal())
        kinds.add(f"`{field}` {problem}" if field else problem)
    return "; ".join(sorted(kinds))


def _complaint(lines: list[str]) -> str:
    """The first of a program's last lines that reports a problem. Later ones follow from it."""
    return next((line for line in lines[1:][-6:] if _COMPLAINT.search(line)), lines[-1])
