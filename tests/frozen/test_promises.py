"""What a release stored still opens, and what it offered still works and is documented."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from collector.model import histogram
from collector.store.database import open_for_writing, transaction
from collector.store.write import rows
from tests.frozen import surface
from tests.support import ROOT, BullMQ, Hoofprint, RedisServer, wait_for

HERE = Path(__file__).parent
FORMATS = sorted(int(path.stem.removeprefix("format-")) for path in HERE.glob("format-*.db"))
FOR_EVER = {"STORE_COMPLETED_TTL_HOURS": 0, "STORE_FAILED_TTL_HOURS": 0, "STORE_TOTALS_TTL_DAYS": 0}


def as_promised(actual, promised):
    """The reply without the fields that were added since."""
    if isinstance(promised, dict) and isinstance(actual, dict):
        return {key: as_promised(actual[key], promised[key]) for key in promised if key in actual}
    if isinstance(promised, list) and isinstance(actual, list) and len(actual) == len(promised):
        return list(map(as_promised, actual, promised))
    return actual


@pytest.mark.parametrize("number", FORMATS)
def test_a_released_file_gives_its_replies_and_takes_new_jobs(
    number, tmp_path, make_hoofprint, start_hoofprint, bullmq
):
    shutil.copyfile(HERE / f"format-{number}.db", tmp_path / "history.db")
    promised = json.loads((HERE / f"format-{number}.json").read_text())
    hoofprint = make_hoofprint(**FOR_EVER).start()  # With Redis down.
    replies = json.dumps(as_promised(surface.replies(hoofprint, promised), promised))
    # An error group may get a new id, if the promised one selects the same errors.
    for id in set(re.findall(r'"error_group": "(\w+)"', json.dumps(promised))):
        [group] = hoofprint.json("/v1/errors", error_group=id)
        [today] = [
            row for row in hoofprint.json("/v1/errors") if row | {"error_group": id} == group
        ]
        replies = replies.replace(today["error_group"], id)
    assert json.loads(replies) == promised
    hoofprint.stop()

    hoofprint = start_hoofprint(**FOR_EVER)
    bullmq.run("later", data={"item": "crème"})
    wait_for(lambda: len(hoofprint.json("/v1/search", q="creme")) == 2)


@pytest.mark.parametrize("number", FORMATS)
def test_a_released_file_migrates_to_todays_schema_and_its_rows_can_expire(number, tmp_path):
    shutil.copyfile(HERE / f"format-{number}.db", tmp_path / "old.db")
    with (
        closing(open_for_writing(tmp_path / "old.db")) as old,
        closing(open_for_writing(tmp_path / "new.db")) as new,
    ):
        definitions = "select name, sql from sqlite_master where name not like '%migrations%'"
        assert sorted(old.execute(definitions)) == sorted(new.execute(definitions))
        with transaction(old):
            rows.delete(old, [seq for (seq,) in old.execute("select seq from jobs order by seq")])
        assert old.execute("select count(*) from jobs_terms").fetchone() == (0,)
        assert old.execute("select count(*) from totals where stored").fetchone() == (0,)


def test_a_histogram_of_format_1_keeps_its_meaning():
    """The frozen file has too few jobs for blocks. Here: 300 of 100 ms, 30 of 120, 5 of 24 h."""
    stored = bytes.fromhex("ff0024032c001e ff01240101 b3b3b3b3b3")
    found = histogram.percentiles(stored, [89, 90, 98, 99])
    assert found == pytest.approx([100, 120, 120, 86_400_000], rel=0.05)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surface")
    with (
        RedisServer(folder) as redis,
        BullMQ(redis) as bullmq,
        Hoofprint(folder, REDIS_URL=redis.url) as hoofprint,
    ):
        surface.record_a_little_of_everything(hoofprint, bullmq, redis)
        return surface.surface(hoofprint)


def test_the_public_surface_is_the_frozen_one(today):
    promised = set((HERE / "surface.txt").read_text().splitlines())
    assert sorted(promised - today) == [], "A release promised these."
    assert sorted(today - promised) == [], "To promise these: python -m tests.frozen.refresh"


@pytest.mark.parametrize(
    ("pattern", "pages"),
    [
        (r"command (\w+)$", "commands"),
        (r"command \w+ (--\S+)", "commands"),
        (r"setting (\w+)", "settings"),
        (r"metric (\w+?)(?:_count)?\{", "metrics"),
        (r"parameter (\S+)", "api"),
        (r"parameter \S+ (\w+)", "api"),
        (r"reply .*\.(\w+)(?:\[\])?:", "api"),
        (r"page (/queue/(?=orders)|[^?]+)", "console api sql operations metrics grafana incidents"),
        (r"column \w+\.(\w+)", "sql"),
    ],
)
def test_everything_public_is_documented(today, pattern, pages):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages.split())
    names = {match[1] for line in today if (match := re.match(pattern, line))}
    assert names
    # Only code and headings count, and only a whole name: "valid" does not document `id`.
    spans = re.findall(r"(?m)`+([^`]+)`+|^#+ (.*)", text)
    code = " ".join(inline or heading for inline, heading in spans)
    undocumented = [n for n in names if not re.search(rf"(?<!\w){re.escape(n)}(?!\w)", code)]
    assert sorted(undocumented) == []
