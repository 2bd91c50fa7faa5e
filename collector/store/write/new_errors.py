"""Choosing the group of an error whose own id is new in its queue.

One cause can have several ids: one from its message alone, one from its stack, and one for each
value that looks like a word. The queue's earlier errors show which of those belong together.
"""

import sqlite3
from bisect import bisect
from functools import cached_property
from typing import NamedTuple

from collector.core.clock import DAY
from collector.grouping.groups import SAMPLE_LENGTH, Group, group_of, message_group
from collector.grouping.templates import bare, common_templates, templates_of
from collector.grouping.values import VALUE
from collector.model.record import OTHER_ERRORS
from collector.store.bulk_sql import select_rows

MAX_GROUPS = 1000  # That one queue has thrown within a day.
_OTHER = Group(OTHER_ERRORS, f"(errors beyond a queue's limit of {MAX_GROUPS:,} groups a day)")


class Throw(NamedTuple):
    queue: str
    error: str
    stack: str  # Empty unless it belongs to this error.
    payload: str
    time_ms: int
    # It was thrown at an unknown time before `time_ms`, so a known group's times stay as they are.
    is_earlier: bool = False
    group: str = ""  # Set if the group is already decided, as by the job's stored attempt.


class _Known(NamedTuple):
    pattern: str
    first_seen: int
    last_seen: int
    is_learned: bool


class _Relative(NamedTuple):
    """A group of the queue with the same message."""

    id: str
    stack_group: str
    first_seen: int


class NewErrors:
    """Serves one queue and one batch, whose new groups have the `patterns`."""

    def __init__(self, db: sqlite3.Connection, queue: str, patterns: set[str]) -> None:
        self._db, self._queue, self._patterns = db, queue, patterns
        source = """(
          select pattern, queues.* from error_queues as queues join error_groups on id = error_group
          where queue = ? order by is_learned desc, queues.last_seen desc limit ?
        )"""
        rows = select_rows(db, ", ".join(_Known._fields), source, queue, 2 * MAX_GROUPS)
        self._known = [_Known(*row) for row in rows]
        self._learned = {bare(known.pattern) for known in self._known if known.is_learned}
        self._last_seen = sorted(known.last_seen for known in self._known)
        self._chosen: dict[str, Group] = {}
        self.added: list[str] = []

    def choose(self, throw: Throw, group: Group) -> Group:
        """The group for a throw whose own is `group`. A new one is stored with its age."""
        value = learned = self._learned_value(group.pattern)
        if not (value or throw.payload):
            value = self._missed_value(group.pattern)
        if value:
            group = group_of(throw.error, throw.stack, throw.payload, value)
        if group.id not in self._chosen:
            message = message_group(throw.error, throw.stack, throw.payload, value)
            chosen = self._chosen[group.id] = self._place(throw, group, message, bool(value))
            if learned and chosen != _OTHER:
                self._update("is_learned = 1", chosen.id)
        return self._chosen[group.id]

    def _learned_value(self, pattern: str) -> str:
        """The word by which many of the queue's errors differ from this one, or ''."""
        templates = templates_of(pattern).items()
        return next(
            (value for each, value in templates if bare(each) in self._learned), ""
        ) or next((value for each, value in templates if each in self._common), "")

    def _missed_value(self, pattern: str) -> str:
        """Where a job's payload was missed, those of earlier jobs show which word is a value."""
        templates = templates_of(bare(pattern)).items()
        return next((value for each, value in templates if each in self._with_values), "")

    @cached_property
    def _with_values(self) -> set[str]:
        """Short ones are left out, since `Invalid <value>` would take in `Invalid signature`."""
        patterns = (bare(known.pattern) for known in self._known if VALUE in known.pattern)
        return {pattern for pattern in patterns if pattern.count(" ") > 2}

    @cached_property
    def _common(self) -> set[str]:
        return common_templates(self._patterns | {known.pattern for known in self._known})

    def _place(self, throw: Throw, group: Group, message: str, is_template: bool) -> Group:
        stack_group = "" if group.id == message else group.id
        sql = """select error_group, stack_group, first_seen from error_queues
        where queue = ?1 and message_group = ?2 or queue = ?1 and error_group = ?3"""
        found = self._db.execute(sql, (self._queue, message, group.id))
        relatives = [_Relative(*row) for row in found]
        for relative in relatives:
            if group.id in (relative.id, relative.stack_group):
                return group._replace(id=relative.id)
        # Whichever comes first, the throws of one message with and without a stack are one group.
        if len(relatives) == 1 and not (stack_group and relatives[0].stack_group):
            self._update("stack_group = max(stack_group, ?)", relatives[0].id, stack_group)
            return group._replace(id=relatives[0].id)

        idle = bisect(self._last_seen, throw.time_ms - DAY)
        used = len(self.added) + len(self._known) - idle
        # A template has room where others have none, since it may be what ends a flood.
        if used >= MAX_GROUPS * (1 + is_template):
            return _OTHER
        self.added.append(group.id)
        # Two stacks tell two causes apart. Without that, the error may be the older one again.
        ages = [r.first_seen for r in relatives if not stack_group or r.stack_group != r.id]
        first_seen = min([throw.time_ms, *ages, *self._ages_of_examples(group.pattern)])
        self._db.execute(
            "insert into error_queues values (?, ?, ?, ?, '', ?, ?, 0)",
            (group.id, self._queue, first_seen, throw.time_ms, message, stack_group),
        )
        self._db.execute(
            """insert into error_groups values (?, ?, ?, ?, ?)
            on conflict do update set first_seen = min(first_seen, excluded.first_seen)""",
            (group.id, first_seen, throw.time_ms, group.pattern, throw.error[:SAMPLE_LENGTH]),
        )
        return group

    def _ages_of_examples(self, pattern: str) -> list[int]:
        """The ages of the groups that have a word where this pattern has a value."""
        return self._examples.get(bare(pattern), []) if VALUE in pattern else []

    @cached_property
    def _examples(self) -> dict[str, list[int]]:
        ages: dict[str, list[int]] = {}
        for known in self._known:
            for template in templates_of(bare(known.pattern)):
                ages.setdefault(template, []).append(known.first_seen)
        return ages

    def _update(self, change: str, group: str, *values: str) -> None:
        sql = f"update error_queues set {change} where error_group = ? and queue = ?"
        self._db.execute(sql, (*values, group, self._queue))
