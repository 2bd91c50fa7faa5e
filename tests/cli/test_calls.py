"""Wrong calls get one message and the promised exit code, and the manual lists every flag."""

import re
import subprocess
import sys
import time

import click
import pytest

from collector.cli import main
from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.query.filters import parse_time
from tests.support import ROOT
from tests.support.history import finish, seed


@pytest.mark.parametrize(
    ("call", "exit_code", "message"),
    [
        (["search", "--since", "yesterday"], 2, "such as 30m, 2h or 7d"),
        (["search", "--since", "1h", "--until", "2h"], 2, "--since is not before --until"),
        (["search", "--state", "waiting"], 2, "'completed', 'failed'"),
        (["search", "--limit", "-1"], 2, "--limit"),
        (["search", "--min-duration-ms", "2s"], 2, "--min-duration-ms"),
        (["search", "x" * 2001], 2, "up to 2000 characters"),
        (["search", "--db", "other.db"], 1, "There is no history at other.db"),
        (["search", "--db", "notes.txt"], 1, "cannot be read as a history"),
        (["purge", "--yes"], 2, "Give WORDS or a filter"),
        (["purge", "--yes", "--substring"], 2, "Give WORDS or a filter"),
        (["purge", "--yes", "--state", "completed", ""], 2, "it is empty"),
        (["purge", "--yes", "--state", "completed", "--queue", " "], 2, "it is empty"),
        (["purge", "--yes", "*"], 2, "no letter or digit"),
        (["purge", "--yes", "word", "--db", "other.db"], 1, "There is no history"),
        (["backup"], 2, "Missing argument 'FILE'"),
        (["backup", "notes.txt"], 2, "exists already"),
        (["backup", "history.db"], 2, "exists already"),
        (["backup", "."], 2, "is a directory"),
        (["backup", "-"], 2, "standard output"),
        (["backup", "nowhere/copy.db"], 1, "Cannot write nowhere/copy.db: No such file"),
        (["import", "missing.db"], 2, "does not exist"),
        (["import", "history.db"], 2, "not a bull-der-dash database"),
        (["import", "notes.txt", "--db", "other.db"], 1, "Cannot read notes.txt"),
        (["backfill", "--since", "5"], 2, "is no time"),
        (["backfill", "--db", "other.db"], 1, "Cannot use Redis at 127.0.0.1"),
        (["check", "--redis", "localhost"], 2, "REDIS_URL (--redis) takes a URL"),
        (["check", "--redis", "/a.sock", "--redis", "/b.sock"], 2, "reads one Redis"),
        (["check", "--prefix", "a", "--prefix", "b"], 2, "with commas"),
        (["purge", "--yes", "word", "--db", "other.db", "--db", "history.db"], 2, "more than once"),
        (["check", "--redis", ""], 2, "it is empty"),
        (["check", "--db", "sqlite:///other.db"], 2, "a plain file path"),
        (["purge", "--yes", "--state", "completed", "--db", ""], 2, "it is empty"),
        (["search", "--limit", "all"], 2, "a whole number of 0 or more"),
        (["serach"], 2, "No such command 'serach'. Choose from: run, collect"),
        (["--db", "history.db", "search"], 2, "Flags go after the command"),
    ],
)
def test_a_wrong_call_names_its_cause_and_changes_nothing(cli, tmp_path, call, exit_code, message):
    seed(cli.db_path, [finish("1")])
    (tmp_path / "notes.txt").write_text("Not a database, but long enough to pass for one. " * 9)
    assert message in cli(*call, exit_code=exit_code).stderr
    assert cli.ids() == ["1"]
    assert {path.name for path in tmp_path.iterdir()} == {"history.db", "notes.txt"}


@pytest.mark.parametrize(
    ("text", "age"),
    [
        *(("90s", 90_000), ("30m", 30 * MINUTE), ("2H", 2 * HOUR), ("1.5h", 90 * MINUTE)),
        *(
            ("1h30m", 90 * MINUTE),
            (" 7 days ago", 7 * DAY),
            ("2w", 14 * DAY),
            ("5 min", 5 * MINUTE),
        ),
    ],
)
def test_an_age_counts_back_from_now(text, age):
    before = now_ms()
    assert before <= parse_time(text) + age <= now_ms()


@pytest.mark.parametrize(
    "text",
    [
        *("2026-01-01T00:00Z", "2026-01-01t00:00:00.000z", "2026-01-01 00:00:00 UTC"),
        *("2026-01-01T01:00+01:00", "2026-01-01 09:00", "1767225600", "1767225600000"),
    ],
)
def test_a_time_is_local_unless_it_has_a_zone(text, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        parsed = parse_time(text)
    time.tzset()
    assert parsed == 1767225600000


@pytest.mark.parametrize("text", ["", "2", "1M", "500ms", "-2h", "01/02/2026", "2026-13-01"])
def test_what_is_unclear_is_no_time(text):
    with pytest.raises(ValueError):
        parse_time(text)


def test_the_manual_has_every_command_with_its_flags():
    page = (ROOT / "docs/commands.md").read_text()
    sections = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", page, re.MULTILINE))
    sections["replay"] = (ROOT / "docs/replay.md").read_text()
    context = click.Context(main)
    for name in main.list_commands(context):
        text = sections[name] + sections["Filters"] * (name in ("search", "purge", "replay"))
        for parameter in main.get_command(context, name).params:
            flags = [flag for flag in parameter.opts + parameter.secondary_opts if flag[0] == "-"]
            assert all(re.search(rf"[`\[]{flag}[ `\]]", text) for flag in flags), (name, flags)


@pytest.mark.parametrize(
    ("call", "unneeded"),
    [
        ("--help", {"collector.store", "collector.core.settings"}),
        ("search --db none.db", {"redis", "collector.fleet", "numpy"}),
        ("collect --help", {"lark", "collector.fleet", "numpy"}),
    ],
)
def test_a_command_loads_only_what_it_needs(call, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "collector", *call.split()]
    env = {"REDIS_URL": "redis://localhost"}
    loaded = set(subprocess.run(command, env=env, capture_output=True, text=True).stderr.split())
    assert "click" in loaded
    assert not loaded & unneeded
