"""The API's endpoints: each one's parameters, page size and question to `History`.

An endpoint answers both its route under /v1 and its canned query under /history/.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from collector.core.wording import some_of
from collector.history import History, incident_stories
from collector.history.attempts import AttemptRow
from collector.history.budget import ENDLESS, Budget
from collector.history.coverage import MAX_GAPS, GapRow, QueueRow
from collector.history.deploys import DeployRow
from collector.history.error_groups import ErrorGroup
from collector.history.facets import DEFAULT_FIELD, MAX_VALUES, Facet, FacetRow
from collector.history.finishes import JobDetail, SearchRow
from collector.history.flows import MAX_TRACE_FINISHES, FlowRow, Trace
from collector.history.incident_stories import IncidentDetail
from collector.history.incidents import IncidentRow
from collector.history.mutes import MuteRow
from collector.history.page import Page
from collector.history.schedulers import SchedulerRow
from collector.history.statistics import Durations, NameCount, Step
from collector.history.suspects import MAX_SUSPECTS, Findings, Selection, SuspectRow
from collector.history.unfinished import UnfinishedRow
from collector.model.queues import MAX_QUEUES
from collector.query.filters import PARAMETERS, FilterError, Filters
from collector.redaction.labels import label
from collector.store.read import canned
from datasette_plugins.history import parameters
from datasette_plugins.refusal import Refusal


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


@dataclass(frozen=True)
class Endpoint:
    path: str
    query: str  # Its canned query in metadata.yml, whose parameters it takes.
    row_type: type
    read: Callable[[History, Arguments], Page[Any]]
    limits: tuple[int, int] | None = None  # The default and the largest page size.
    key: str = "record"  # The field of the last row that becomes `before`.
    # The parser of a parameter whose name means something else on other routes.
    parsers: dict[str, str] = field(default_factory=dict)

    @property
    def takes(self) -> list[str]:
        """A file's SQL has no use for `instance`, which chooses among a fleet's collectors."""
        return [*canned.query(self.query)["params"], "instance"]

    @property
    def columns(self) -> list[str]:
        """Those of its canned query, which runs on a file and so has no instance."""
        return [name for name in self.row_type.__annotations__ if name != "instance"]

    @property
    def operation(self) -> str:
        return str(canned.query(self.query)["operation"])

    def parse(self, given: parameters.Given) -> Arguments:
        refuse_other_filters(self.takes, given)
        parsed = {}
        for name in self.takes:
            parser = self.parsers.get(name, name)
            parsed[name] = parameters.parse(parser, {parser: given.get(name, ())})
        if self.limits:
            parsed["limit"] = parameters.page_size(parsed["limit"], *self.limits)
        filters = Filters(**{name: parsed.pop(name) for name in PARAMETERS if name in parsed})
        return Arguments(filters, **{name: v for name, v in parsed.items() if v is not None})

    def next_page(self, arguments: Arguments, page: Page[Any]) -> dict[str, str]:
        """The parameters to change in order to get the next page. There are none on the last."""
        if not (page.has_more or arguments.budget.stop):
            return {}
        changes = parameters.pinned(
            since_ms=arguments.filters.since_ms, new_since_ms=arguments.new_since_ms
        )
        if arguments.budget.stop and not page.has_more:
            return changes | {"before": str(arguments.budget.stop.key)}
        if "before" in self.takes:
            return changes | {"before": page.rows[-1][self.key]}
        return changes | {"offset": str(arguments.offset + len(page.rows))}

    def sql_for_urls(self) -> str:
        """The canned query with every parameter parsed in SQL, so that it runs in the editor."""
        calls = {
            name: f"parameter('{self.parsers.get(name, name)}', :{name})" for name in self.takes
        }
        given = ", ".join(f"'{name}', :{name}" for name in canned.query(self.query)["params"])
        for found in ("keys", "rows", "statuses"):
            calls[found] = f"route_{found}('{self.query}', json_object({given}))"
        if self.limits:
            calls["limit"] = f"page_size(:limit, {self.limits[0]}, {self.limits[1]})"
        return canned.PARAMETER.sub(lambda use: calls[use[1]], canned.query(self.query)["sql"])


def refuse_other_filters(taken: Sequence[str], given: parameters.Given) -> None:
    """Ignored, another route's filter would give a wrong answer that looks right."""
    for name, texts in given.items():
        if name in (*taken, "limit") or not parameters.is_given(texts):
            continue
        if takers := [other.path for other in ENDPOINTS.values() if name in other.takes]:
            raise FilterError(
                f"This route does not take {name}, only {', '.join(taken)}. "
                f"Leave it out, or ask {some_of(takers)}."
            )


def _search(history: History, asked: Arguments) -> Page[SearchRow]:
    if asked.sort == "newest":
        return history.finishes.search(asked.filters, asked.limit, asked.before, asked.budget)
    if asked.before is not None:
        raise FilterError("sort=slowest gives one page, so it takes no before. Leave that out.")
    return history.finishes.slowest(asked.filters, asked.limit)


def _unfinished(history: History, asked: Arguments) -> Page[UnfinishedRow]:
    return history.unfinished.search(
        asked.filters, asked.status, asked.limit, asked.before, asked.budget
    )


def _attempts(history: History, asked: Arguments) -> Page[AttemptRow]:
    return history.attempts.search(asked.filters, asked.limit, asked.before, asked.budget)


def _job(history: History, asked: Arguments) -> Page[JobDetail]:
    filters = asked.filters
    # The id as the application knows it may hold a secret, which the stored one lacks.
    ids = dict.fromkeys((filters.id, filters.id and label(filters.id.encode(errors="replace"))))
    found = (history.finishes.get(id, filters.queue, asked.record, filters.instance) for id in ids)
    job = next(filter(None, found), None)
    return Page([job] if job else [])


def _facets(history: History, asked: Arguments) -> Facet:
    filters, page = asked.filters, ([asked.field], asked.limit, asked.offset)
    if asked.of == "finishes":
        if asked.status:
            raise FilterError("A finish has no status. Use state, or add of=unfinished.")
        return history.facets.count(filters, *page)[asked.field]
    if filters.state or filters.min_duration_ms is not None:
        raise FilterError("An unfinished job has no state or duration. Did you mean status?")
    return history.facets.count_unfinished(filters, asked.status, *page)[asked.field]


def _suspects(history: History, asked: Arguments) -> Findings:
    found = history.suspects.find(asked.filters, asked.selection)
    return found.page(asked.limit, asked.offset)


def _job_names(history: History, asked: Arguments) -> Page[NameCount]:
    return history.statistics.job_names(asked.filters, asked.limit, asked.offset)


def _timeseries(history: History, asked: Arguments) -> Page[Step]:
    return history.statistics.timeseries(asked.filters, asked.step_ms)


def _durations(history: History, asked: Arguments) -> Page[Durations]:
    return history.statistics.durations(asked.filters, asked.limit, asked.offset)


def _errors(history: History, asked: Arguments) -> Page[ErrorGroup]:
    return history.error_groups.seen(
        asked.filters,
        asked.limit,
        asked.offset,
        asked.new_since_ms,
        new_in_any_queue=asked.new_in_any_queue,
        status=asked.status,
    )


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
        choices = [
            {"queue": queue, "root_id": id, "count": count, "finished_at": finished_at}
            | ({"instance": instance} if instance else {})
            for (queue, id), count, finished_at, _, _, instance in trace.flows
        ]
        message = f"Unrelated flows share this trace id. Choose one by {flow_address(trace)}."
        raise Refusal(409, message, choices=choices)
    if not trace.flows:
        return Page([])
    [flow] = trace.flows
    return history.flows.finishes(trace_id, flow.root, asked.limit, asked.offset, flow.instance)


def flow_address(trace: Trace) -> str:
    """The parameters that tell a trace's flows apart."""
    return "instance, queue and root_id" if trace.flows[0].instance else "queue and root_id"


def _queues(history: History, asked: Arguments) -> Page[QueueRow]:
    return history.coverage.queues(asked.filters, asked.limit, asked.offset)


def _gaps(history: History, asked: Arguments) -> Page[GapRow]:
    return history.coverage.gaps(asked.filters, asked.limit, asked.offset)


def _incidents(history: History, asked: Arguments) -> Page[IncidentRow]:
    return history.incidents.search(
        asked.filters, asked.limit, asked.offset, is_open=asked.open, kinds=asked.kind
    )


def _mutes(history: History, asked: Arguments) -> Page[MuteRow]:
    return Page.of(history.actions.mutes(asked.filters), asked.limit, asked.offset)


def _deploys(history: History, asked: Arguments) -> Page[DeployRow]:
    return Page.of(history.actions.deploys(asked.filters), asked.limit, asked.offset)


def _incident(history: History, asked: Arguments) -> Page[IncidentDetail]:
    found = incident_stories.detail(history, asked.incident_id, asked.filters.instance)
    return Page([found] if found else [])


def _schedulers(history: History, asked: Arguments) -> Page[SchedulerRow]:
    return history.schedulers.search(asked.filters, asked.limit, asked.offset, asked.status)


ENDPOINTS = {
    endpoint.query: endpoint
    for endpoint in (
        Endpoint("/v1/search", "search", SearchRow, _search, (100, 1000)),
        Endpoint(
            "/v1/unfinished", "history_unfinished", UnfinishedRow, _unfinished, (100, 1000), "key"
        ),
        Endpoint("/v1/attempts", "history_attempts", AttemptRow, _attempts, (100, 1000), "key"),
        Endpoint("/v1/jobs/{id}", "job", JobDetail, _job),
        Endpoint("/v1/facets", "history_facets", FacetRow, _facets, (100, MAX_VALUES)),
        Endpoint(
            "/v1/suspects", "history_suspects", SuspectRow, _suspects, (MAX_SUSPECTS, MAX_SUSPECTS)
        ),
        Endpoint("/v1/stats/job-names", "job_names", NameCount, _job_names, (100, 100_000)),
        Endpoint("/v1/stats/timeseries", "timeseries", Step, _timeseries),
        Endpoint("/v1/stats/durations", "durations", Durations, _durations, (100, 10_000)),
        Endpoint(
            "/v1/errors",
            "errors",
            ErrorGroup,
            _errors,
            (100, 10_000),
            parsers={"status": "error_status"},
        ),
        Endpoint("/v1/mutes", "mutes", MuteRow, _mutes, (1000, 10_000)),
        Endpoint("/v1/deploys", "deploys", DeployRow, _deploys, (1000, 10_000)),
        Endpoint("/v1/flows/{trace_id}", "flow", FlowRow, _flow, (1000, 20_000)),
        Endpoint("/v1/queues", "queues", QueueRow, _queues, (MAX_QUEUES, MAX_QUEUES)),
        Endpoint("/v1/gaps", "history_gaps", GapRow, _gaps, (1000, MAX_GAPS)),
        Endpoint("/v1/incidents", "history_incidents", IncidentRow, _incidents, (1000, 10_000)),
        Endpoint("/v1/incidents/{incident_id}", "incident", IncidentDetail, _incident),
        Endpoint(
            "/v1/schedulers",
            "history_schedulers",
            SchedulerRow,
            _schedulers,
            (1000, 10_000),
            parsers={"status": "scheduler_status"},
        ),
    )
}
