"""The API's endpoints: each one's parameters, page size and question to `History`.

An endpoint answers both its route under /v1 and its canned query under /history/.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, get_args

from collector.core.wording import some_of
from collector.history import History, incident_stories
from collector.history.attempts import AttemptRow
from collector.history.budget import ENDLESS, Budget
from collector.history.coverage import MAX_GAPS, GapRow, QueueRow
from collector.history.deploys import DeployRow
from collector.history.error_groups import ErrorGroup
from collector.history.facets import DEFAULT_FIELD, MAX_VALUES, FacetRow
from collector.history.finishes import JobDetail, SearchRow
from collector.history.flows import MAX_TRACE_FINISHES, FlowRow, Trace
from collector.history.incident_stories import IncidentDetail
from collector.history.incidents import IncidentRow
from collector.history.mutes import MuteRow
from collector.history.page import Page
from collector.history.schedulers import SchedulerRow
from collector.history.statement import Subject
from collector.history.statistics import Durations, NameCount, Step
from collector.history.suspects import MAX_SUSPECTS, Selection, SuspectRow
from collector.history.unfinished import UnfinishedRow
from collector.model.queues import MAX_QUEUES
from collector.query.filters import PARAMETERS, STATUSES, FilterError, Filters, parse_filters
from collector.redaction.labels import label
from collector.store.read import canned
from datasette_plugins.history import parameters
from datasette_plugins.refusal import Refusal

# What other APIs call our parameters, where the spelling is no guide.
_SYNONYMS = {
    "search": "q",
    "order": "sort",
    "_sort_desc": "sort",
    "from": "since_ms",
    "start": "since_ms",
    "to": "until_ms",
    "end": "until_ms",
}
_LEAST_LIKENESS = 0.7
_NO_JOB = "No finish of this job is stored. Check its id and queue."
NO_INCIDENT = "No incident has this id. It may have expired."


@dataclass(frozen=True)
class Arguments:
    """A request's parsed parameters. Those that its endpoint does not take keep their default."""

    filters: Filters = field(default_factory=Filters)
    limit: int = 0
    offset: int = 0
    before: int | None = None
    sort: str = "newest"
    status: tuple[str, ...] | None = None
    record: int | None = None
    root_id: str | None = None
    incident_id: int = 0
    step_ms: int | None = None
    new_since_ms: int | None = None
    new_in_any_queue: bool = False
    open: bool | None = None
    kind: tuple[str, ...] | None = None
    selection: Selection = "failed"
    field: str = DEFAULT_FIELD
    of: str = "finishes"
    budget: Budget = ENDLESS  # For a reply that can tell where its search stopped.


Read = Callable[[History, Arguments], Page[Any]]


@dataclass
class Endpoint:
    """It decorates the function that reads its page."""

    path: str
    query: str  # Its canned query in metadata.yml, whose parameters it takes.
    limits: tuple[int, int] | None = None  # The default and the largest page size.
    subject: Subject | None = None  # What an empty reply states the coverage of.
    status: str = "status"  # The parser of that parameter, whose words differ by route.
    missing: str = ""  # The 404 of a route that gives one row and not a list.
    read: Read = field(init=False)

    def __call__(self, read: Read) -> Read:
        self.read, ENDPOINTS[self.query] = read, self
        return read

    @cached_property
    def takes(self) -> list[str]:
        """A file's SQL has no use for `instance`, which chooses among a fleet's collectors."""
        return [*canned.query(self.query)["params"], "instance"]

    @cached_property
    def columns(self) -> list[str]:
        """Those of its canned query, which runs on a file and so has no instance."""
        (row_type,) = get_args(self.read.__annotations__["return"])
        return [name for name in row_type.__annotations__ if name != "instance"]

    @cached_property
    def key(self) -> str:
        """The field of the last row that becomes `before`."""
        return "record" if "record" in self.columns else "key"

    @cached_property
    def operation(self) -> str:
        return str(canned.query(self.query)["operation"])

    def value(self, name: str, texts: str | Sequence[str]) -> Any:
        parser = self.status if name == "status" else name
        value = parameters.parse(parser, {parser: texts})
        if name == "limit" and self.limits:
            return min(value or self.limits[0], self.limits[1])
        return value

    def parse(self, given: parameters.Given) -> Arguments:
        refuse_others(self.takes, given)
        filters = parse_filters({name: given.get(name) for name in self.takes})
        others = (name for name in self.takes if name not in PARAMETERS)
        parsed = {name: self.value(name, given.get(name, ())) for name in others}
        return Arguments(filters, **{name: v for name, v in parsed.items() if v is not None})

    def next_page(self, arguments: Arguments, page: Page[Any]) -> dict[str, str]:
        """The parameters to change in order to get the next page. There are none on the last."""
        if not (page.has_more or arguments.budget.stop):
            return {}
        changes = parameters.pinned(
            since_ms=arguments.filters.since_ms, new_since_ms=arguments.new_since_ms
        )
        if (stop := arguments.budget.stop) and not page.has_more:
            if arguments.sort == "slowest":  # The slowest of the older jobs follow.
                return changes | {"until_ms": str((stop.time_ms or 0) + 1)}
            return changes | {"before": str(stop.key)}
        if "before" in self.takes:
            return changes | {"before": page.rows[-1][self.key]}
        return changes | {"offset": str(arguments.offset + len(page.rows))}

    def sql_for_urls(self) -> str:
        """The canned query with every parameter parsed in SQL, so that it runs in the editor."""
        query = canned.query(self.query)
        given = ", ".join(f"'{name}', :{name}" for name in query["params"])

        def call(name: str) -> str:
            if name in self.takes:
                return f"parameter('{self.query}', '{name}', :{name})"
            return f"route_{name}('{self.query}', json_object({given}))"

        return canned.PARAMETER.sub(lambda use: call(use[1]), query["sql"])


ENDPOINTS: dict[str, Endpoint] = {}  # By their canned query.


def refuse_others(taken: Sequence[str], given: parameters.Given) -> None:
    """Ignored, another route's filter or a misspelt one would give a wrong answer that looks right.

    Other unknown parameters pass, since clients add cache busters.
    """
    for name in (name for name in given if name not in (*taken, "limit")):
        takers = [other.path for other in ENDPOINTS.values() if name in other.takes]
        if name in ("page", "offset") and "limit" in taken:
            raise FilterError(f"This route does not take {name}. Follow a reply's Link header.")
        if name == "state" and "status" in taken and set(STATUSES) & {*map(str.lower, given[name])}:
            raise FilterError("An unfinished job has no state. Did you mean status?")
        if name == "status" or not takers:
            spelled = _SYNONYMS.get(name, name[:80].lower())
            for meant in get_close_matches(spelled, taken, 1, _LEAST_LIKENESS):
                raise FilterError(f"{name[:80]!r} is no parameter. Did you mean {meant}?")
        if takers and parameters.is_given(given[name]):
            raise FilterError(
                f"This route does not take {name}, only {', '.join(taken)}. "
                f"Leave it out, or ask {some_of(takers)}."
            )


@Endpoint("/v1/search", "search", (100, 1000), "finishes")
def _search(history: History, asked: Arguments) -> Page[SearchRow]:
    if asked.sort == "newest":
        return history.finishes.search(asked.filters, asked.limit, asked.before, asked.budget)
    if asked.before is not None:
        raise FilterError("sort=slowest gives one page, so it takes no before. Leave that out.")
    return history.finishes.slowest(asked.filters, asked.limit, asked.budget)


@Endpoint("/v1/unfinished", "history_unfinished", (100, 1000), "unfinished")
def _unfinished(history: History, asked: Arguments) -> Page[UnfinishedRow]:
    return history.unfinished.search(
        asked.filters, asked.status, asked.limit, asked.before, asked.budget
    )


@Endpoint("/v1/attempts", "history_attempts", (100, 1000), "attempts")
def _attempts(history: History, asked: Arguments) -> Page[AttemptRow]:
    return history.attempts.search(asked.filters, asked.limit, asked.before, asked.budget)


@Endpoint("/v1/jobs/{id}", "job", subject="finishes", missing=_NO_JOB)
def _job(history: History, asked: Arguments) -> Page[JobDetail]:
    filters = asked.filters
    # The id as the application knows it may hold a secret, which the stored one lacks.
    ids = dict.fromkeys((filters.id, filters.id and label(filters.id.encode(errors="replace"))))
    found = (history.finishes.get(id, filters.queue, asked.record, filters.instance) for id in ids)
    job = next(filter(None, found), None)
    return Page([job] if job else [])


@Endpoint("/v1/facets", "history_facets", (100, MAX_VALUES), "finishes")
def _facets(history: History, asked: Arguments) -> Page[FacetRow]:
    filters, page = asked.filters, ([asked.field], asked.limit, asked.offset)
    if asked.of == "finishes":
        if asked.status:
            raise FilterError("A finish has no status. Use state, or add of=unfinished.")
        return history.facets.count(filters, *page)[asked.field]
    if filters.state or filters.min_duration_ms is not None:
        raise FilterError("An unfinished job has no state or duration. Did you mean status?")
    return history.facets.count_unfinished(filters, asked.status, *page)[asked.field]


@Endpoint("/v1/suspects", "history_suspects", (MAX_SUSPECTS, MAX_SUSPECTS))
def _suspects(history: History, asked: Arguments) -> Page[SuspectRow]:
    found = history.suspects.find(asked.filters, asked.selection)
    return found.page(asked.limit, asked.offset)


@Endpoint("/v1/stats/job-names", "job_names", (100, 100_000), "counts")
def _job_names(history: History, asked: Arguments) -> Page[NameCount]:
    return history.statistics.job_names(asked.filters, asked.limit, asked.offset)


@Endpoint("/v1/stats/timeseries", "timeseries")
def _timeseries(history: History, asked: Arguments) -> Page[Step]:
    return history.statistics.timeseries(asked.filters, asked.step_ms)


@Endpoint("/v1/stats/durations", "durations", (100, 10_000), "counts")
def _durations(history: History, asked: Arguments) -> Page[Durations]:
    return history.statistics.durations(asked.filters, asked.limit, asked.offset)


@Endpoint("/v1/errors", "errors", (100, 10_000), "counts", status="error_status")
def _errors(history: History, asked: Arguments) -> Page[ErrorGroup]:
    return history.error_groups.seen(
        asked.filters,
        asked.limit,
        asked.offset,
        asked.new_since_ms,
        new_in_any_queue=asked.new_in_any_queue,
        status=asked.status,
    )


@Endpoint("/v1/flows/{trace_id}", "flow", (1000, 20_000), "flow")
def _flow(history: History, asked: Arguments) -> Page[FlowRow]:
    if not (trace_id := asked.filters.trace_id):
        return Page([])
    trace = history.flows.trace(
        trace_id,
        MAX_TRACE_FINISHES,
        queues=asked.filters.queue,
        root_id=asked.root_id,
        instances=asked.filters.instance,
    )
    if trace.is_cut:
        message = f"This trace has over {MAX_TRACE_FINISHES:,} finishes. Page through /v1/search."
        raise Refusal(400, message)
    if trace.flow_count > 1:
        message = f"Unrelated flows share this trace id. {how_to_choose(trace)}"
        raise Refusal(409, message, choices=flow_choices(trace))
    if not trace.flows:
        return Page([])
    [flow] = trace.flows
    return history.flows.finishes(trace_id, flow.root, asked.limit, asked.offset, flow.instance)


def flow_choices(trace: Trace) -> list[dict[str, Any]]:
    return [
        {"queue": queue, "root_id": id, "count": count, "finished_at": finished_at}
        | ({"instance": instance} if instance else {})
        for (queue, id), count, finished_at, _, _, instance in trace.flows
    ]


def how_to_choose(trace: Trace) -> str:
    return f"Choose one by {'instance, ' * bool(trace.flows[0].instance)}queue and root_id."


@Endpoint("/v1/queues", "queues", (MAX_QUEUES, MAX_QUEUES))
def _queues(history: History, asked: Arguments) -> Page[QueueRow]:
    return history.coverage.queues(asked.filters, asked.limit, asked.offset)


@Endpoint("/v1/gaps", "history_gaps", (1000, MAX_GAPS))
def _gaps(history: History, asked: Arguments) -> Page[GapRow]:
    return history.coverage.gaps(asked.filters, asked.limit, asked.offset)


@Endpoint("/v1/incidents", "history_incidents", (1000, 10_000))
def _incidents(history: History, asked: Arguments) -> Page[IncidentRow]:
    return history.incidents.search(
        asked.filters, asked.limit, asked.offset, is_open=asked.open, kinds=asked.kind
    )


@Endpoint("/v1/mutes", "mutes", (1000, 10_000))
def _mutes(history: History, asked: Arguments) -> Page[MuteRow]:
    return Page.of(history.actions.mutes(asked.filters), asked.limit, asked.offset)


@Endpoint("/v1/deploys", "deploys", (1000, 10_000))
def _deploys(history: History, asked: Arguments) -> Page[DeployRow]:
    return Page.of(history.actions.deploys(asked.filters), asked.limit, asked.offset)


@Endpoint("/v1/incidents/{incident_id}", "incident", missing=NO_INCIDENT)
def _incident(history: History, asked: Arguments) -> Page[IncidentDetail]:
    found = incident_stories.detail(history, asked.incident_id, asked.filters.instance)
    return Page([found] if found else [])


@Endpoint("/v1/schedulers", "history_schedulers", (1000, 10_000), status="scheduler_status")
def _schedulers(history: History, asked: Arguments) -> Page[SchedulerRow]:
    return history.schedulers.search(asked.filters, asked.limit, asked.offset, asked.status)
