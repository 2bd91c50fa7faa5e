"""The searches and statistics that are timed, with values that a given history holds."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import rig, workload
from benchmarks.baseline import queries
from collector.core.clock import HOUR, MINUTE
from collector.model.keys import SEQ_BITS

_DEEP_PAGE = 50
_SLOWEST_MS = 300


class Question(NamedTuple):
    label: str
    path: str
    parameters: dict[str, Any]
    baseline: Callable[..., queries.Rows]
    pages_before: int = 0
    has_rows: bool = True
    most_ms: float | None = None  # If its scenario's target does not hold for it.


def searches(history: Path) -> list[Question]:
    first, last = _span(history)
    with rig.reader(history) as db:
        job_id, queue, group, data = db.execute(
            "select id, queue, error_group, data from failures"
            " where seq > ? and not execution_depth order by seq",
            ((first + last) // 2 << SEQ_BITS,),
        ).fetchone()
        (trace,) = db.execute("select trace_id from jobs where execution_depth").fetchone()
    payload, common = json.loads(data), workload.IN_EVERY_PAYLOAD
    busy, quiet = workload.QUEUES[0], workload.QUEUES[-1]
    rare_name, usual_name = workload.NAMES[quiet][-1], workload.NAMES[busy][0]
    old = {"since_ms": first + HOUR, "until_ms": first + 2 * HOUR}
    together = {"queue": busy, "name": usual_name, "state": "Failed", "errored": "true"}
    together |= {"q": workload.METHODS[1], "min_duration_ms": 100, "since_ms": last - 12 * HOUR}
    return [
        _search("a UUID", q=payload["requestId"]),
        _search("an e-mail address", q=payload["customer"]["email"]),
        _search("a common word", q=common),
        _search("a short prefix", q="ma"),
        _search("a short prefix of many terms", q="ord_1"),
        _search("a short prefix of old rows only", q="ord_100")._replace(most_ms=_SLOWEST_MS),
        _search("a shorter prefix of old rows only", q="ord_10")._replace(most_ms=_SLOWEST_MS),
        _search("a short prefix of many terms and no row", q="sku_7")._replace(
            most_ms=_SLOWEST_MS, has_rows=False
        ),
        _search("two common words that never meet", q=" ".join(workload.METHODS))._replace(
            has_rows=False
        ),
        _search("a common word with a rare name", q=common, name=rare_name),
        _search("queue", queue=quiet),
        _search("name", name=usual_name),
        _search("state", state="Failed"),
        _search("errored", errored="true"),
        _search("error group", error_group=group),
        _search("trace", trace_id=trace),
        _search("least duration", min_duration_ms=10_000),
        _search("the last hour", since_ms=last - HOUR),
        _search("a word and filters together", **together),
        _search("an old time range", **old),
        _search("a common word in an old time range", q=common, **old),
        _search(f"page {_DEEP_PAGE} of a common word", q=common)._replace(
            pages_before=_DEEP_PAGE - 1,
            baseline=functools.partial(queries.search, offset=100 * (_DEEP_PAGE - 1)),
        ),
        Question("job by id", f"/v1/jobs/{job_id}", {"id": job_id, "queue": queue}, queries.job),
    ]


def slowest_search() -> Question:
    """As `ord_1` long after order numbers have passed 2,000,000: 1 begins millions of words."""
    asked = _search("a prefix of the most terms and no row", q=f"{workload.IN_EVERY_PAYLOAD}_1")
    return asked._replace(most_ms=_SLOWEST_MS, has_rows=False)


def field_searches(history: Path) -> list[Question]:
    """Searches by `query`. The baseline has no such language, so they are only timed."""
    first, last = _span(history)
    with rig.reader(history) as db:
        job_id, worker, data = db.execute(
            "select id, worker, data from failures where seq > ? order by seq",
            ((first + last) // 2 << SEQ_BITS,),
        ).fetchone()
    payload, quiet = json.loads(data), workload.QUEUES[-1]
    customer, item = payload["customer"], payload["items"][0]
    asked = {
        "an e-mail address": customer["email"],
        "a UUID": payload["requestId"],
        "a short prefix": "ma",
        "a customer at a path": f"data.customer.id:{customer['id']}",
        "a common value at a path": f"data.delivery.method:{workload.METHODS[1]}",
        "a value in an array": f"data.items.sku:{item['sku']}",
        "a number at a path": f"data.items.price:{item['price']}",
        "a comparison at a path": "data.items.price:>25000",
        "a job id": f"id:{job_id}",
        "a worker": f"worker:{worker}",
        "a name's prefix": f"queue:{quiet} name:re*",
        "words of an error": 'error:"card declined"',
        "still failed": f"is:unresolved queue:{quiet}",
        "alternatives and a negation": f"(duration:>10s OR is:recovered) -{workload.METHODS[0]}",
    }
    return [_search(label, query=query) for label, query in asked.items()]


def statistics(history: Path) -> list[Question]:
    """No window starts or ends on a whole minute, and each has the step that the API would pick."""
    _, last = _span(history)
    until = last - last % MINUTE - 6_789
    windows = {
        "an hour": ({"since_ms": until - HOUR, "until_ms": until}, MINUTE),
        "6 hours": ({"since_ms": until - 6 * HOUR, "until_ms": until}, 2 * MINUTE),
        "23 hours": ({"since_ms": until - 23 * HOUR, "until_ms": until}, HOUR),
        "all time, one queue": ({"queue": workload.QUEUES[0]}, HOUR),
    }
    questions = []
    for label, (window, step) in windows.items():
        stepped = window | {"step_ms": step}
        questions += [
            Question(f"job names, {label}", "/v1/stats/job-names", window, queries.job_names),
            Question(f"time series, {label}", "/v1/stats/timeseries", stepped, queries.timeseries),
            Question(f"durations, {label}", "/v1/stats/durations", window, queries.durations),
            Question(f"error groups, {label}", "/v1/errors", window, queries.errors),
        ]
    # The most work that a chart can ask for: a step for every minute of the day.
    finest = windows["23 hours"][0] | {"step_ms": MINUTE}
    label = "time series, 23 hours by the minute"
    return [*questions, Question(label, "/v1/stats/timeseries", finest, queries.timeseries)]


def _search(label: str, **parameters: Any) -> Question:
    return Question(label, "/v1/search", parameters, queries.search)


def _span(history: Path) -> tuple[int, int]:
    with rig.reader(history) as db:
        keys = db.execute("select (select min(seq) from jobs), (select max(seq) from jobs)")
        first, last = (seq >> SEQ_BITS for seq in keys.fetchone())
    return first, last
