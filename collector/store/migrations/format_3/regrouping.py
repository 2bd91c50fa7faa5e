"""Works out which of today's error groups the errors of each earlier group are in.

The migrations of both stores use it. An earlier group whose errors are all in one group becomes
that group. The rows of one that has split stay together, because totals cannot be split once rows
are gone. They get an id of their own, so that the count of that group and its list agree.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from collector.grouping.groups import SAMPLE_LENGTH, group_of, message_group, remainder_of
from collector.model.record import OTHER_ERRORS
from collector.store.migrations.format_2.grouping import groups as format_2

_FORMAT_1_DIGITS = 12


class Part(NamedTuple):
    """The errors of an earlier group and one queue that are in one of today's groups."""

    earlier: str
    queue: str
    error_group: str
    message_group: str
    stack_group: str  # Empty if no stack was read.
    pattern: str  # Empty if the group has not changed.
    sample: str


class Regrouping:
    def __init__(self) -> None:
        self._parts: defaultdict[str, dict[tuple[str, str], Part]] = defaultdict(dict)
        self._messages: set[int] = set()
        # These have no say in what their group becomes, since they took it from another throw.
        self._followers: dict[tuple[str, str], Part] = {}

    def add(self, earlier: str, queue: str, error: str, stack: str, payload: str) -> None:
        self._messages.add(hash((earlier, queue, error[:SAMPLE_LENGTH])))
        if earlier == OTHER_ERRORS:
            return
        id, pattern = group_of(error, stack, payload)
        if (queue, id) in self._parts[earlier]:
            return
        message = message_group(error, stack, payload)
        stack_group = "" if id == message else id
        part = Part(earlier, queue, id, message, stack_group, pattern, error[:SAMPLE_LENGTH])
        if len(earlier) == _FORMAT_1_DIGITS or format_2.group_of(error, stack).id == earlier:
            self._parts[earlier][queue, id] = part._replace(pattern="") if id == earlier else part
        elif not error.startswith("child "):  # A parent has not even its group's message.
            follower = part._replace(error_group=earlier, stack_group="", pattern="")
            self._followers[earlier, queue] = follower

    def add_if_new(self, earlier: str, queue: str, error: str, stack: str, payload: str) -> None:
        """For an attempt or a sample, which tells less than a job with the same message."""
        if hash((earlier, queue, error[:SAMPLE_LENGTH])) not in self._messages:
            self.add(earlier, queue, error, stack, payload)

    def parts(self) -> list[Part]:
        """A later part says more about its group and queue than an earlier one."""
        return [*self._followers.values(), *self._deciding()]

    def _deciding(self) -> list[Part]:
        """The errors without a stack go with those that have their message and a stack."""
        parts = []
        for found in self._parts.values():
            with_stack = {part.message_group: part for part in found.values() if part.stack_group}
            for part in found.values():
                fuller = part if part.stack_group else with_stack.get(part.message_group, part)
                parts.append(fuller._replace(queue=part.queue, sample=part.sample))
        return parts

    def successors(self, links: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
        """`links` lead from ids of format 1 to the groups that format 2 gave their errors."""
        found: dict[str, set[str]] = {}
        for part in self._deciding():
            found.setdefault(part.earlier, set()).add(part.error_group)
        found = {earlier: _with_remainder(earlier, groups) for earlier, groups in found.items()}
        linked: dict[str, set[str]] = {}
        for earlier, later in links:
            linked.setdefault(earlier, set()).update(found.get(later, [later]))
        for earlier, groups in linked.items():
            parts = self._parts[earlier].values()
            groups |= {part.error_group for part in parts if part.stack_group}
            found[earlier] = _with_remainder(earlier, groups)
        return {earlier: groups for earlier, groups in found.items() if groups != {earlier}}


def _with_remainder(earlier: str, groups: set[str]) -> set[str]:
    return groups | {remainder_of(earlier)} if len(groups) > 1 and earlier not in groups else groups


def renames(successors: dict[str, set[str]]) -> dict[str, str]:
    return {
        earlier: min(groups) if len(groups) == 1 else remainder_of(earlier)
        for earlier, groups in successors.items()
        if earlier not in groups
    }
