"""Finds the word by which many messages of one place differ, as in `Unknown account <name>`."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

from collector.grouping.values import PLACEHOLDERS, has_words, replace_word

# So many messages must differ in that word alone. Fewer may well be as many causes.
LEAST_MESSAGES = 20
PLACE = re.compile(r" \((?:[^()]+ in )?[^() ]+\.[a-z]{2,3}\)\Z")  # As " (charge in billing.js)".
_TYPE = re.compile(r"\A\w*(?:Error|Exception): ")
_WORD = r"[^\W\d]\w*+(?:[.'/-]\w++)*+"
_WORDS = re.compile(rf"(?<![\w<]){_WORD}")
_NAME = re.compile(rf"(?<![\w<])(?=[A-ZÀ-Þ]){_WORD}(?: (?=[A-ZÀ-Þ]){_WORD})++")


def bare(pattern: str) -> str:
    """The pattern without what only a stack tells."""
    return _TYPE.sub("", PLACE.sub("", pattern))


@functools.lru_cache(maxsize=4096)
def templates_of(pattern: str) -> dict[str, str]:
    """The pattern with one word or one name as a value, in each possible way, and that value."""
    text = PLACE.sub("", pattern)
    found = {}
    for value in (*_NAME.findall(text), *_WORDS.findall(text)):
        template = replace_word(text, value)
        if template != text and has_words(template):
            found[template + pattern[len(text) :]] = value
    return found


def common_templates(patterns: Iterable[str]) -> set[str]:
    counts = Counter(template for pattern in set(patterns) for template in templates_of(pattern))
    return {template for template, count in counts.items() if count >= LEAST_MESSAGES}


def says_no_more(pattern: str, other: str) -> bool:
    """Whether the pattern has no word that the other one lacks, as when it has a value for one."""
    words, others = (re.findall(r"\w++", PLACEHOLDERS.sub(" ", text)) for text in (pattern, other))
    return set(words) <= set(others)
