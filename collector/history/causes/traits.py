"""The traits of a job that can be suspected, and how each is put into words and into a query."""

import json
import re
from itertools import islice
from typing import NamedTuple

from collector.core.wording import show_size
from collector.history.suspects import Relation
from collector.model.record import storable
from collector.query import payloads, query_text
from collector.redaction.cutting import own_fields, true_size

_MOST_ENTRIES = 1000  # Of a payload with more, the shallowest are compared.
_ORIGIN = re.compile(r"https?://[^/\s]{1,200}/")
# Handlers write such words into a payload with job.updateData() once a run has ended.
_OF_FAILURE = re.compile(r"error|\berr\b|fail|retr(y|ie)|attempt|exception|\bstack", re.IGNORECASE)
_FAILED_STATUSES = ("error", "errored", "failed", "failure", "retry", "retrying")
_OF_SUCCESS = re.compile(
    r"^(is_?)?(completed|finished|processed|delivered|sent|done|succe(ss|eded)|result|response)",
    re.IGNORECASE,
)


class Trait(NamedTuple):
    origin: str  # `data`, `worker`, `name` or `size`.
    keys: payloads.Keys
    relation: Relation
    value: str = ""

    @property
    def field(self) -> str:
        return storable(query_text.path(self.origin, self.keys))

    @property
    def term(self) -> str:
        match self.relation:
            case "equals":
                return query_text.term(self.field, storable(self.value))
            case "starts_with":
                return f"{query_text.term(self.field, storable(self.value))}*"
            case "present":
                return f"{self.field}:*"
            case "missing":
                return f"-{self.field}:*"
            case "at_least":
                return f"size:>={self.value}"

    @property
    def wording(self) -> str:
        is_plain = self.value.isprintable() and self.value == (self.value.strip() or None)
        value = self.value if is_plain else json.dumps(self.value)
        match self.relation:
            case "equals":
                return f"{self.field} = {value}"
            case "starts_with":
                return f"{self.field} starts with {value}"
            case "present" | "missing":
                return f"{self.field} is {self.relation}"
            case "at_least":
                return f"the payload has {show_size(int(self.value))} or more"

    def may_follow_from_outcome(self) -> bool:
        if self.relation == "missing":
            return any(map(_OF_SUCCESS.search, self.keys))
        is_status = self.origin == "data" and self.value.lower() in _FAILED_STATUSES
        return is_status or any(map(_OF_FAILURE.search, self.keys))


class Payload(NamedTuple):
    size: int | None  # None if it was missed.
    traits: set[Trait] | None  # None if its fields are unknown. Missing paths are not listed.
    is_whole: bool = False  # Only then does a path that it lacks count as missing.


def read_payload(text: str, error: str) -> Payload:
    if not text:
        return Payload(None, None)
    document = payloads.decode(text)
    size_before_cut, fields = true_size(document), own_fields(document)
    size = size_before_cut or len(text.encode())
    if fields is None:
        return Payload(size, None)
    entries = list(islice(payloads.entries(fields), _MOST_ENTRIES + 1))
    traits = set()
    for keys, value in entries:
        if size_before_cut and value and "[cut from " in value:
            continue
        if error and value:
            is_the_error = error in value
            if is_the_error or any(map(_OF_FAILURE.search, keys)):
                # A stack trace that a handler saved does not make the payload a large one.
                size -= len(json.dumps(value, ensure_ascii=False))
            value = "error" if is_the_error else value  # Which marks it as following from failure.
        if value != "null":
            traits.add(Trait("data", keys, "present"))
        if value is not None and len(value) <= payloads.MAX_VALUE_LENGTH:
            traits.add(Trait("data", keys, "equals", value))
        if value and (origin := _ORIGIN.match(value)):
            traits.add(Trait("data", keys, "starts_with", origin[0]))
    return Payload(size, traits, not size_before_cut and len(entries) <= _MOST_ENTRIES)
