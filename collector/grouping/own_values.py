"""Values that look like ordinary words, and that only the job itself shows to be values."""

import re
from collections.abc import Iterator

import orjson

from collector.grouping.values import has_words, replace_word, without_values

_MAX_PAYLOAD = 16384
_MAX_VALUES = 20
# Read as text and not parsed, so that a long or cut payload costs no more than its start.
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*+:)?')
_URL = re.compile(r"\b[a-z]{2,8}://([^\s'\"<>/:]++)([^\s'\"<>]*+)")
# These fields hold the program's own words, such as `"role": "user"` or an earlier error.
_VOCABULARY_FIELD = re.compile(
    r"(?i:error|code|status|state|reason|message|type|kind|role|action|event|method|operation"
    r"|step|stage|mode|level|scope|source|channel|entity|resource|field|column|table)s?(?:_?[nN]ame)?\Z"
)
_ERROR_WORD = re.compile(
    r"(?i)errors?|fail(?:ed|ure)?|invalid|unknown|missing|timeout|expired|null|undefined|true|false"
    r"|none|default|the|and|for|not|found|user|job|file|data|request|email"
)


def own_values(message: str, payload: str) -> tuple[str, ...]:
    """What the message quotes from the job's payload or from a URL, the longest first."""
    texts = [text for text in _texts(payload, message) if len(text) <= 500]
    found = {
        value
        for value in (*texts, *_parts_of_urls(" ".join([message, *texts])))
        if 2 < len(value) < len(message) and value in message and not _ERROR_WORD.fullmatch(value)
    }
    return tuple(sorted(found, key=lambda value: (-len(value), value))[:_MAX_VALUES])


def without_own_values(pattern: str, values: tuple[str, ...]) -> str:
    """This follows `without_values`, which must see each URL and path whole."""
    for value in values:
        left = without_values(" ".join(value.split()))
        # A number may be a status code, and a message needs a word to tell it from others.
        if has_words(left) and has_words(shorter := replace_word(pattern, left)):
            pattern = shorter
    return pattern


def _texts(payload: str, message: str) -> Iterator[str]:
    """The payload's texts that the message may quote, whole or in part."""
    field = ""
    for text, is_key in _JSON_STRING.findall(payload[:_MAX_PAYLOAD]):
        if is_key:
            field = text
        elif (text in message or "\\" in text or "://" in text) and not _VOCABULARY_FIELD.search(
            field[-20:]
        ):
            try:
                text = orjson.loads(f'"{text}"')
            except ValueError:  # Half of a surrogate pair.
                continue
            yield from _texts(text, message) if text.startswith(('{"', '[{"')) else (text,)


def _parts_of_urls(text: str) -> Iterator[str]:
    """Hosts, and the parts of paths and queries that are no plain words."""
    for host, rest in _URL.findall(text):
        yield host
        yield from (part for part in re.findall(r"[\w-]++", rest) if not part.islower())
        yield from re.findall(r"=([\w-]{8,}+)", rest)
