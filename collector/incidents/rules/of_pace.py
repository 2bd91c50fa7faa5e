"""The rules that judge a queue's pace, and how they are told together."""

from collections.abc import Container, Iterator, Mapping

from collector.incidents.limits import Limits
from collector.incidents.observation import Symptom
from collector.incidents.pace import Pace
from collector.incidents.rules.backlog import backlog
from collector.incidents.rules.slowdown import slowdown
from collector.incidents.rules.traffic_stopped import traffic_stopped
from collector.incidents.usual import Usual

KINDS = ("backlog", "slowdown", "traffic_stopped")
# Slow runs and the backlog that they bring are one cause.
TOO_SLOW, NO_TRAFFIC = "too slow", "no traffic"


def symptoms(
    queue: str,
    pace: Pace,
    usual: Usual,
    limits: Limits,
    targets: Mapping[str, int],
    open_kinds: Container[str],
) -> Iterator[Symptom]:
    """`targets` has the limit in milliseconds of each kind for which one is stated."""
    is_slow = "slowdown" in open_kinds
    slow = slowdown(pace, usual, limits, targets.get("slowdown"), is_slow)
    # Once runs are slow, a line that forms behind them needs no proof of its own.
    is_behind = is_slow or "backlog" in open_kinds
    behind = backlog(pace, usual, limits, targets.get("backlog"), is_behind)
    if slow:
        text = f"{slow.text}; {behind.text}" if behind else slow.text
        selection = {"name": slow.name} if slow.name else {}
        selection["min_duration_ms"] = str(slow.slow_from_ms)
        jobs = behind.waiting if behind else slow.slow.bad
        about = slow.name, selection, "", "critical" if behind else "warning"
        yield Symptom("slowdown", queue, TOO_SLOW, text, slow.started_at, jobs, *about)
    elif behind:
        found = Symptom("backlog", queue, TOO_SLOW, behind.text, behind.started_at, behind.waiting)
        yield found._replace(selection={"status": "waiting"})
    kind = "traffic_stopped"
    if silence := traffic_stopped(pace, usual, limits, targets.get(kind), kind in open_kinds):
        yield Symptom(kind, queue, NO_TRAFFIC, silence.text, silence.started_at, silence.expected)
