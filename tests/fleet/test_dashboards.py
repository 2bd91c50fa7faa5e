"""The History dashboard on a fleet of two instances, which have the same queue and job ids."""

import html
from contextlib import closing

import pytest

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.model.action import DEPLOY, Action
from collector.model.record import Gap
from collector.store.database import open_for_writing
from collector.store.write import actions, queue_series
from tests.grafana.browser import View, open_grafana
from tests.grafana.checks import check_readable, has_links, open_links
from tests.grafana.stand_in import DASHBOARDS, HISTORY_PANELS, PANELS, Infinity, columns_of
from tests.support import Hoofprint
from tests.support.clickhouse import Fleet
from tests.support.history import attempt, finish, seed, unfinished
from tests.support.watched import incident, scheduler, seed_watched

BOARD = DASHBOARDS["history"]
# Each instance has a word of its own, in its job names, errors, schedulers and incidents.
ODD = "R&D,#1 {us}"
WORDS = {"eu": "apple", ODD: "pear"}


def seed_instance(path, word, polled_at):
    then, error = now_ms() - 10 * MINUTE, f"No {word} is left"
    thrown = {"name": word, "last_error": error}
    failed = finish("1", then, state="Failed", **thrown)
    recovered = finish("2", then + 1, attempts=2, **thrown)
    retrying = unfinished("3", "retrying", then, attempts=1, due_at=then + HOUR, **thrown)
    active = unfinished("4", "active", then, name=word)
    seed(
        path,
        [failed, recovered],
        [Gap("emails", then, then + 1000, "trimmed", len(word))],
        then - HOUR,
        unfinished=[retrying, active, unfinished("5", "waiting", then, name=word)],
        attempts=[attempt(job, 1, then, error) for job in (recovered, retrying)],
    )
    storm = incident("retry_storm", then, wording=error)
    seed_watched(path, [storm], [scheduler(word)])
    with closing(open_for_writing(path)) as db:
        actions.add(db, Action(DEPLOY, "ci", word, at=then))
        queue_series.add_depths(db, [("emails", polled_at, 7, MINUTE)])


@pytest.fixture(scope="module")
def console(engine, tmp_path_factory):
    folder, fleet = tmp_path_factory.mktemp("dashboards"), Fleet(engine)
    polled_at = now_ms() - 10 * MINUTE  # Depths add up only within one step.
    for instance, word in WORDS.items():
        seed_instance(folder / f"{word}.db", word, polled_at)
        fleet.ship(folder / f"{word}.db", instance)
    with Hoofprint(folder, "serve", "--fleet", CLICKHOUSE_URL=fleet.reader_url) as console:
        yield console
    fleet.drop()


@pytest.fixture(scope="module")
def grafana(browser, tmp_path_factory):
    with open_grafana(browser, tmp_path_factory.mktemp("grafana")) as grafana:
        yield grafana


@pytest.fixture(scope="module")
def infinity(grafana, console):
    return Infinity(grafana, console.http)


def view(console, *instances):
    chosen = {"instance_name": list(instances)} if instances else {}
    return View(BOARD, {"console": console.url} | chosen)


# The highest figure of each chart of curves, in one instance and in both.
CURVES = {
    "history: Added and waiting": ("waiting", 7, 14),
    "history: Wait": ("oldest waiting", MINUTE, MINUTE),
    "history: Run": ("average", *[finish("any").duration_ms] * 2),
}


@pytest.mark.parametrize("title", CURVES)
def test_a_curve_shows_the_chosen_instances(console, grafana, infinity, title):
    (column, one, both), panel = CURVES[title], PANELS[title]
    for instances, highest in (((ODD,), one), ((), both), (("nowhere",), 0)):
        shown = view(console, *instances)
        rows = grafana.rows(shown, panel, infinity.frames(shown, panel))
        assert max(row["cells"][column] or 0 for row in rows) == highest


@pytest.mark.parametrize("title", [title for title in HISTORY_PANELS if title not in CURVES])
def test_a_panel_and_its_links_show_the_chosen_instances(console, grafana, infinity, title):
    panel = PANELS[title]

    def rows(*instances):
        shown = view(console, *instances)
        return grafana.rows(shown, panel, infinity.frames(shown, panel))

    def size(rows):
        """The rows of a table, or the finishes in the chart."""
        return sum(row["cells"].get("failed", 1) for row in rows)

    odd = rows(ODD)
    assert size(rows()) == size(rows("eu", ODD)) == 2 * size(odd) > 0
    assert size(rows("nowhere")) == 0
    assert {row["cells"].get("Instance", ODD) for row in odd} == {ODD}
    assert "apple" not in str(odd)

    assert bool(odd[0]["links"]) == has_links(panel)
    open_links(console, odd[0])
    for link in odd[0]["links"]:
        page = html.unescape(console.http.get(link).text)
        assert "pear" in page and "apple" not in page, link


@pytest.mark.parametrize(
    "title", [t for t in HISTORY_PANELS if "Instance" in columns_of(PANELS[t])]
)
def test_a_table_has_room_for_the_instance(console, grafana, infinity, tmp_path, title):
    shown, panel = view(console), PANELS[title]
    check_readable(grafana, shown, panel, infinity.frames(shown, panel), tmp_path / "table.png")


def test_the_variables_and_annotations_follow_the_instance(console, infinity):
    def options(name, *instances):
        [variable] = [each for each in BOARD["templating"]["list"] if each["name"] == name]
        target = variable["query"]["infinityQuery"]
        return {row["__value"] for row in infinity.rows(view(console, *instances), target)}

    assert options("instance_name") == set(WORDS)
    assert (options("name"), options("name", "eu")) == ({"apple", "pear"}, {"apple"})
    assert options("queue", "eu") == {"emails"}
    for annotation in BOARD["annotations"]["list"]:
        found = [infinity.rows(view(console, *each), annotation["target"]) for each in ([], ["eu"])]
        assert list(map(len, found)) == [2, 1]


@pytest.mark.parametrize(("instances", "words"), [([], {"apple", "pear"}), (["eu"], {"apple"})])
def test_the_link_to_the_console_keeps_the_choice(console, grafana, instances, words):
    [link] = grafana.interpolate(view(console, *instances), [BOARD["links"][-1]["url"]])
    page = console.http.get(link).text
    assert {word for word in WORDS.values() if word in page} == words
