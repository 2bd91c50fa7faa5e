"""Both readers give the same summaries, and a fleet's add up without mixing unrelated jobs."""

import re
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from collector.core.clock import DAY, HOUR, MINUTE
from collector.fleet.connection import ClickHouse
from collector.fleet.public_views import PUBLIC_VIEWS
from collector.fleet.read import clickhouse_history, keys
from collector.grouping.groups import group_of
from collector.history import instances, time_ranges
from collector.history.statement import read_coverage
from collector.model.keys import LAST_MS
from collector.query.filters import Filters
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from datasette_plugins.console.parts.flow_tree import Tree
from tests.fleet import summarized
from tests.fleet.at_rest import at_rest
from tests.fleet.summarized import FLOW_AT, NOW, START
from tests.support import ROOT
from tests.support.clickhouse import Fleet
from tests.support.history import finish, seed

ODD_RANGE = Filters(since_ms=START + HOUR + 12_345, until_ms=NOW - 2 * HOUR - 54_321)
FILTERS = [
    Filters(),
    ODD_RANGE,
    replace(ODD_RANGE, queue=("emails", "a,b"), state="Failed"),
    Filters(since_ms=FLOW_AT - 2 * HOUR - 1, until_ms=FLOW_AT + HOUR, name=("send", "{odd} name")),
    Filters(since_ms=FLOW_AT, until_ms=FLOW_AT - 1),
    Filters(queue=("nowhere",), until_ms=2**62),
]
# An instance against its own file, and two against a file that holds the rows of both.
CASES = [*(("eu", filters) for filters in FILTERS), ("both", Filters()), ("both", FILTERS[2])]
TOP = ("orders", "top")


@pytest.fixture(scope="module")
def history(engine, tmp_path_factory):
    fleet, paths = Fleet(engine), summarized.write(tmp_path_factory.mktemp("summaries"))
    for name in paths.keys() - {"both"}:
        fleet.ship(paths[name], name, CLICKHOUSE_TTL_DAYS=0)
    with ExitStack() as stack:
        # Otherwise a step could begin between the two answers, or the instances fall silent.
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for module in (time_ranges, instances):
            patch.setattr(module, "now_ms", lambda: NOW)
        stack.enter_context(at_rest(fleet))
        store = ClickHouse(fleet.settings(CLICKHOUSE_URL=fleet.reader_url))
        stack.callback(store.close)
        dbs = {name: stack.enter_context(closing(sqlite3.connect(p))) for name, p in paths.items()}
        files = {name: sqlite_history(Connection(db)) for name, db in dbs.items()}
        yield SimpleNamespace(
            fleet=fleet, store=store, reader=clickhouse_history(store), files=files, dbs=dbs
        )
    fleet.drop()


def instances_of(name):
    return ("eu", "us") if name == "both" else (name,)


def answers(history, name, filters, ask):
    """The fleet's answer for the instances of a file, and that file's own."""
    chosen = replace(filters, instance=instances_of(name))
    return ask(history.reader, chosen), ask(history.files[name], filters)


def as_in_a_file(page, instance="eu"):
    """Checks and removes `instance`, and turns keys into those of the file."""
    for row in page.rows:
        assert row.pop("instance") == instance
        for name in row.keys() & {"record", "incident_id"}:
            row[name] = str(seq_of(int(row[name])))
        if "url" in row:
            assert f"instance={instance}&" in row["url"]
            row["url"] = row["url"].replace(f"instance={instance}&", "")
    return page


def seq_of(key):
    return key and keys.split(key)[0]


@pytest.mark.parametrize(("name", "filters"), CASES)
def test_statistics(history, name, filters):
    def ask(reader, filters):
        return (
            reader.statistics.job_names(filters, 7, 2),
            reader.statistics.timeseries(filters),
            reader.statistics.durations(filters, 10, 1),
            reader.statistics.per_queue(filters),
            reader.statistics.times_per_queue(filters),
            reader.statistics.finishes_per_step(filters),
        )

    ours, theirs = answers(history, name, filters, ask)

    assert ours == theirs


@pytest.mark.parametrize("step_ms", [1, 7 * MINUTE, 5 * HOUR, DAY, 3 * DAY, LAST_MS])
def test_a_time_series_of_any_step(history, step_ms):
    ours, theirs = answers(
        history, "both", ODD_RANGE, lambda reader, f: reader.statistics.timeseries(f, step_ms)
    )

    assert ours == theirs
    assert sum(step["recovered"] for step in ours.rows) > 100
    assert max(step["waiting"] or 0 for step in ours.rows) > 40


def test_without_a_choice_all_instances_count(history):
    counts = history.reader.statistics.per_queue(Filters())

    files = [history.dbs[name] for name in ("both", "half", "old")]
    assert sum(count.finished for count in counts.values()) == sum(
        db.execute("select count(*) from jobs").fetchone()[0] for db in files
    )


def groups(reader, filters, *arguments, **options):
    page = reader.error_groups.seen(filters, *arguments or (100,), **options)
    for row in page.rows:
        row.update(queues=sorted(row["queues"]), new_in=sorted(row["new_in"]))
    return page, reader.error_groups.trend_times(filters)


@pytest.mark.parametrize(("name", "filters"), CASES)
def test_error_groups(history, name, filters):
    ours, theirs = answers(history, name, filters, groups)

    assert ours == theirs


@pytest.mark.parametrize(
    ("arguments", "any_queue", "count"),
    [((2, 1), False, 2), ((9, 0, FLOW_AT), False, 3), ((9, 0, START + 2 * HOUR), True, None)],
)
def test_pages_of_error_groups_and_new_ones(history, arguments, any_queue, count):
    ours, theirs = answers(
        history,
        "both",
        Filters(),
        lambda reader, filters: groups(reader, filters, *arguments, new_in_any_queue=any_queue),
    )

    assert ours == theirs
    assert len(ours[0].rows) == count if count else len(ours[0].rows) > 3


def one_group(reader, filters):
    id = filters.error_group
    return (
        groups(reader, filters),
        reader.statistics.timeseries(replace(filters, state="Failed"), DAY),
        reader.error_groups.sightings(id, filters.instance),
        reader.error_groups.pattern(id),
    )


def test_an_error_group_by_its_id(history):
    [row, *_] = history.files["both"].error_groups.seen(Filters(), 1).rows

    for id, is_known in ((row["error_group"], True), ("nothing", False)):
        ours, theirs = answers(history, "both", replace(ODD_RANGE, error_group=id), one_group)

        assert ours == theirs
        assert bool(ours[0][0].rows) == is_known


def test_a_released_group_is_shown_as_its_successor(history):
    [(released, successor)] = history.dbs["old"].execute(
        "select earlier, id from earlier_groups join error_groups on id = error_group"
        " where sample like '%402%'"
    )

    for filters in (Filters(), Filters(queue=("billing",))):
        ours, theirs = answers(history, "old", filters, groups)
        assert ours == theirs
        assert [row["error_group"] for row in ours[0].rows if "402" in row["sample"]] == [successor]
    for id in (released, successor):
        ours, theirs = answers(history, "old", Filters(error_group=id), one_group)
        assert ours == theirs
        assert ours[0][0].rows[0]["count"] > 2


@pytest.mark.parametrize("filters", FILTERS)
def test_coverage(history, filters):
    def ask(reader, filters):
        gaps = reader.coverage.gaps(filters).rows
        for gap in gaps:
            assert gap.pop("instance", None) == (filters.instance and "eu")
        unfinished = reader.coverage.stored_unfinished(filters, 5000)
        return (
            list(reader.coverage.starts(filters.instance, filters.queue).items()),
            sorted(map(tuple, reader.statistics.stored(filters, ["queue"]))),
            reader.coverage.expiries(filters),
            gaps,
            unfinished,
            [reader.coverage.cut_payloads(filters, rows) for rows in (200, 5000)],
        )

    ours, theirs = answers(history, "eu", filters, ask)

    assert ours == theirs


def test_queues_and_the_history_s_extent(history):
    def ask(reader, filters):
        chosen = filters.instance
        return (
            reader.coverage.queues(filters),
            reader.coverage.queues(replace(filters, queue=("emails", "orders", "a,b")), 1, 1),
            reader.coverage.followed_queues(chosen),
            reader.coverage.oldest_count(chosen),
            reader.coverage.oldest_finish(chosen),
            reader.coverage.complete_to(chosen),
            reader.coverage.last_watched_at(chosen),
        )

    ours, theirs = answers(history, "eu", ODD_RANGE, ask)

    assert ours == theirs


def test_an_instance_that_joined_later_is_named(history):
    def late(filters):
        notes = read_coverage(history.reader, filters).remarks
        found = (note.parts for note in notes if note.parts[0] == "Recording began later in ")
        return [(*who.names, since) for _, who, _, since, _ in found]

    chosen = Filters(instance=("eu", "us", "half"))

    assert late(chosen) == late(replace(chosen, since_ms=START + HOUR)) == [("half", START + DAY)]
    assert late(replace(chosen, since_ms=START + DAY)) == []
    assert late(replace(chosen, queue=("emails",))) == []


def test_queues_add_up_and_gaps_name_their_instance(history):
    filters = Filters(queue=("emails",), instance=("eu", "us"))

    [ours] = history.reader.coverage.queues(filters).rows
    gaps = history.reader.coverage.gaps(filters).rows

    [both] = history.files["both"].coverage.queues(filters).rows
    assert ours == both | {"recorded_since": START, "unfinished_problem": None}
    assert [gap["instance"] for gap in gaps] == ["us", "eu"]


@pytest.mark.parametrize(
    ("filters", "options", "count"),
    [
        (Filters(), {}, 3),
        (Filters(), {"is_open": True}, 1),
        (Filters(queue=("orders",)), {"is_open": False}, 1),
        (Filters(), {"kinds": ("retry_storm", "job_stuck"), "offset": 1}, 1),
        (Filters(since_ms=START + 2 * HOUR, until_ms=FLOW_AT), {}, 1),
        (Filters(since_ms=NOW, until_ms=NOW), {}, 0),
    ],
)
def test_incidents(history, filters, options, count):
    ours, theirs = answers(
        history, "eu", filters, lambda reader, f: reader.incidents.search(f, 3, **options)
    )

    assert as_in_a_file(ours) == theirs
    assert len(ours.rows) == count


@pytest.mark.parametrize(
    ("filters", "statuses", "count"),
    [
        (Filters(), None, 3),
        (Filters(queue=("orders",), name=("sync",)), None, 2),
        (Filters(), ("ok", "removed"), 2),
    ],
)
def test_schedulers(history, filters, statuses, count):
    ours, theirs = answers(
        history, "eu", filters, lambda reader, f: reader.schedulers.search(f, 3, 0, statuses)
    )

    assert as_in_a_file(ours) == theirs
    assert len(ours.rows) == count


def test_an_incident_is_found_by_the_fleets_id_or_by_its_instances_own(history):
    incidents = history.reader.incidents
    for row in incidents.search(Filters(), 9, is_open=True).rows:
        id = int(row["incident_id"])
        assert incidents.get(id) == incidents.get(seq_of(id), (row["instance"],)) == row
        assert incidents.get(seq_of(id)) is None  # Both instances have that id.


def test_each_instance_has_its_own_incidents_and_schedulers(history):
    incidents = history.reader.incidents.search(Filters(), 9, is_open=True).rows
    schedulers = history.reader.schedulers.search(Filters(), 9, statuses=("overdue",)).rows

    assert [row["instance"] for row in incidents] == ["us", "eu"]
    assert len({row["incident_id"] for row in incidents}) == 2
    assert [row["instance"] for row in schedulers] == ["eu", "us"]
    assert history.reader.coverage.last_watched_at(("eu", "us")) == NOW - 1


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 2),
        ({"with_unfinished": True}, 3),
        ({"queues": ("orders",)}, 1),
        ({"root_id": "other"}, 0),
    ],
)
def test_a_trace(history, options, count):
    ours = history.reader.flows.trace("top", 100, instances=("eu",), **options)

    flows = [flow._replace(record=seq_of(flow.record), instance=None) for flow in ours.flows]
    assert ours._replace(flows=flows) == history.files["eu"].flows.trace("top", 100, **options)
    assert [flow.instance for flow in ours.flows] == ["eu"] * count


def test_a_trace_is_cut_to_its_newest_finishes(history):
    whole, cut = (history.reader.flows.trace("top", most) for most in (12, 3))

    assert (whole.is_cut, whole.flow_count) == (False, 4)
    assert (cut.is_cut, [flow.finishes for flow in cut.flows]) == (True, [1, 1, 1])


@pytest.mark.parametrize("instance", ["eu", "us"])
def test_a_flow_holds_only_the_jobs_of_its_own_instance(history, instance):
    ours, theirs = history.reader.flows, history.files[instance].flows

    page = ours.finishes("top", TOP, 3, 1, instance)
    picked = ours.trace("top", 100, record=int(page.rows[0]["record"])).flows
    outline, expected = ours.outline("top", TOP, 100, instance), theirs.outline("top", TOP, 100)
    timelines = ours.timelines([key for _, key in outline.finishes()])

    assert as_in_a_file(page, instance) == theirs.finishes("top", TOP, 3, 1)
    assert [(flow.root, flow.instance) for flow in picked] == [(TOP, instance)]
    assert shape(outline, seq_of) == shape(expected, int)
    assert len(outline.failed) == 2 and len(outline.ignored) == len(outline.unfinished) == 1
    assert Tree(TOP, outline).ends([TOP]) == Tree(TOP, expected).ends([TOP])
    for row in timelines:
        assert row.pop("instance") == instance
        row["seq"] = seq_of(row["seq"])
    assert sorted(timelines, key=lambda row: row["seq"]) == theirs.timelines(
        [seq for _, seq in expected.finishes()]
    )


def shape(outline, seq):
    families = {
        parent: (sorted((job, seq(key)) for job, key in finishes), sorted(waits), sorted(runs))
        for parent, (finishes, waits, runs) in outline.families.items()
    }
    waiting = {job: node._replace(key=seq(node.key)) for job, node in outline.unfinished.items()}
    marked = [set(map(seq, each)) for each in (outline.failed, outline.ignored)]
    return outline.added_at, families, waiting, marked


def test_without_an_instance_a_flow_is_the_one_that_finished_last(history):
    rows = history.reader.flows.finishes("top", TOP, 100, 0).rows

    assert [row["instance"] for row in rows] == ["us"] * 5
    assert history.reader.flows.outline("top", ("orders", "other"), 100) is None


def test_a_flow_spans_the_collectors_that_divide_a_redis(history):
    flows, root = history.reader.flows, ("imports", "batch")

    [flow] = flows.trace("batch", 100, instances=("half",)).flows
    rows = flows.finishes("batch", root, 100, 0, flow.instance).rows

    assert (flow.root, flow.instance, flow.finishes) == (root, "eu", 2)
    assert [(row["id"], row["instance"]) for row in rows] == [("batch", "eu"), ("part", "half")]
    assert flows.has_children("batch", root, NOW, "eu")


@pytest.mark.parametrize(
    ("job", "until_ms", "instance", "expected"),
    [
        (("emails", "branch"), NOW, "eu", True),
        (("emails", "branch"), START, "eu", False),
        (TOP, START, "eu", True),  # Its unfinished child.
        (("emails", "top"), NOW, "eu", False),
        (TOP, NOW, "half", False),
    ],
    ids=range(5),  # Every test process must find the same names, and NOW differs.
)
def test_has_children(history, job, until_ms, instance, expected):
    for reader in (history.reader, history.files[instance]):
        assert reader.flows.has_children("top", job, until_ms, instance) == expected


def plans(history, monkeypatch, ask):
    """ClickHouse's plan for each statement that `ask` runs."""
    query, found = history.store.client.query, []

    def explained(sql, values):
        lines = query(f"explain indexes = 1 {sql}", values).result_rows
        found.append("\n".join(line for (line,) in lines))
        return query(sql, values)

    monkeypatch.setattr(history.store.client, "query", explained)
    ask(history.reader)
    return "\n".join(found)


def test_whole_hours_and_days_are_read_from_projections(history, monkeypatch):
    hours = Filters(since_ms=START, until_ms=NOW // HOUR * HOUR, instance=("eu", "us"))
    named = replace(hours, since_ms=None, name=("send",), queue=("emails",))

    def ask(reader):
        [row] = reader.error_groups.seen(named, 1).rows
        reader.statistics.timeseries(replace(hours, error_group=row["error_group"]))
        reader.statistics.timeseries(named, DAY)
        reader.statistics.job_names(hours, 10)
        reader.statistics.durations(hours, 10)
        reader.statistics.per_queue(hours)
        reader.statistics.failed_attempts(hours)
        reader.statistics.timeseries(replace(hours, instance=None))
        reader.statistics.finishes_per_step(replace(hours, instance=None))
        reader.statistics.durations(replace(hours, instance=None), 10)
        reader.statistics.stored(hours, ["queue"])
        reader.coverage.queues(hours)
        history.store.tuples("select * from hourly_totals where hour_ms >= 1")

    plan = plans(history, monkeypatch, ask)

    read = set(re.findall(r"ReadFromMergeTree \((?:\w+\.)?(\w+)", plan))
    assert read >= {"hours_with_times", "days_by_name", "instance_hours", "instance_days_by_name"}
    assert not read & {"jobs", "attempts"}


def test_the_whole_fleet_s_percentiles_are_read_without_names(history, monkeypatch):
    hours = Filters(since_ms=START, until_ms=NOW // HOUR * HOUR)

    plan = plans(history, monkeypatch, lambda reader: reader.statistics.timeseries(hours, HOUR))

    assert "hours_with_times" in plan and "by_name" not in plan


def test_a_flow_s_jobs_are_found_by_an_index(history, monkeypatch):
    plan = plans(history, monkeypatch, lambda reader: reader.flows.outline("top", TOP, 9, "eu"))

    assert plan.count("Name: by_trace") == 2  # Finishes and unfinished jobs.


@pytest.mark.parametrize("view", PUBLIC_VIEWS)
def test_a_public_view_is_the_file_s_with_an_instance(history, view):
    theirs = [dict(row) for row in history.dbs["eu"].execute(f"select * from {view}")]

    ours = history.store.rows(f"select * from {view} where instance = 'eu'")

    assert list(ours[0]) == ["instance", *theirs[0]]
    assert sorted(repr(list(row.values())[1:]) for row in ours) == sorted(
        repr(list(row.values())) for row in theirs
    )


def test_the_manual_s_examples_for_a_fleet_give_rows(history):
    section = (ROOT / "docs/sql.md").read_text().partition("\n## In a fleet\n")[2]
    examples = re.findall(r"(?s)```sql\n(.*?)```", section)

    assert len(examples) >= 3
    assert all(f"`{view}`" in section for view in PUBLIC_VIEWS)
    for sql in examples:
        assert history.store.tuples(sql), sql


def test_an_id_that_is_still_in_use_selects_only_the_rows_that_it_counts(fleet, tmp_path):
    errors = ("Disk full", "Card declined")
    seed(tmp_path / "history.db", [finish(e, state="Failed", last_error=e) for e in errors])
    fleet.ship(tmp_path / "history.db")
    kept, other = (group_of(error).id for error in errors)
    fleet.store.add("earlier_groups", [{"earlier": id, "error_group": other} for id in (kept, "x")])
    reader = clickhouse_history(fleet.store)

    for id, error in zip((kept, "x"), errors, strict=True):
        [group] = reader.error_groups.seen(Filters(error_group=id), 9).rows
        rows = reader.finishes.search(Filters(error_group=id), 9).rows
        assert (group["count"], [row["last_error"] for row in rows]) == (1, [error])
