"""Errors group by cause. All causes here are model-labelled."""

import gzip
import hashlib
import json
import random
import string
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.core.settings import load
from collector.grouping.groups import group_of
from collector.redaction.privacy import Privacy
from collector.store.migrations.format_2.grouping import groups as format_2
from tests.grouping.score import CORPUS, applications, corpus, half, misses

UNDEFINED = "Cannot read properties of undefined (reading 'id')"


def v8(header, *frames):
    return header + "".join(f"\n    at {frame}" for frame in frames)


def traceback(last, *frames):
    lines = (
        f'  File "{file}", line {line}, in {name}\n    code()\n' for file, line, name in frames
    )
    return f"Traceback (most recent call last):\n{''.join(lines)}{last}\n"


@pytest.mark.parametrize("name", ["tuning", "held-out"])
def test_95_percent_of_real_causes_have_one_group_of_their_own(name):
    causes = {cause for cause, *_ in corpus() if half(cause) == name}
    missed = causes & misses(corpus()).keys()
    assert len(causes) > 100
    assert len(missed) <= 0.05 * len(causes), sorted(missed)


def test_messages_without_a_stack_group_by_cause():
    causes = json.loads(Path(__file__).with_name("messages.json").read_text())
    assert not misses([(cause, text, "") for cause, texts in causes.items() for text in texts])


def test_the_errors_of_applications_group_as_well_as_their_target_asks():
    assert len(misses(applications())) <= 62 - 58


@pytest.mark.parametrize(
    ("message", "payload", "pattern"),
    [
        (
            "Workspace bake-off not found",
            {"a": [{"slug": "bake-off"}]},
            "Workspace <value> not found",
        ),
        (
            "No seat for Zoë in 2 teams",
            {"names": ["Al", "Zoë"]},
            "No seat for <value> in <n> teams",
        ),
        ("Sheet Q3 plan is locked", {"sheet": "Q3 plan"}, "Sheet <value> is locked"),
        ("No team acme", {"body": json.dumps({"team": "acme"})}, "No team <value>"),
        ("No model 'tiny'", {"model": "tiny"}, "No model <value>"),
        ("Blocked: a.zone", {"inbox": "https://a.zone/in"}, "Blocked: <value>"),
        ("GET https://a.zone/acme/x hung", {"org": "acme"}, "GET <url> hung"),
        ("Cannot connect", {"name": "ann", "b": "con"}, "Cannot connect"),
        ("No such admin", {"role": "admin"}, "No such admin"),
        ("Upload failed", {"note": "failed"}, "Upload failed"),
        ("HTTP 404", {"order": "404"}, "HTTP 404"),
        ("Out of paper!", {"text": "Out of paper"}, "Out of paper!"),
    ],
)
def test_what_the_payload_holds_is_a_value_unless_it_names_the_cause(message, payload, pattern):
    assert group_of(message, "", json.dumps(payload)).pattern == pattern


def test_the_function_tells_two_faults_with_one_message_apart():
    def thrown_in(*frames):
        return group_of(UNDEFINED, v8(f"TypeError: {UNDEFINED}", *frames))

    receipt = thrown_in("Mailer.sendReceipt (/app/dist/mail.js:10:5)")
    assert receipt.pattern == f"TypeError: {UNDEFINED} (sendReceipt in mail.js)"
    assert receipt.id != thrown_in("Mailer.sendInvoice (/app/dist/mail.js:10:5)").id
    for frames in (
        ["async Object.sendReceipt [as run] (file:///srv/releases/42/dist/mail.js:99:1)"],
        ["sendReceipt (C:\\app\\mail-4f9a01bc.js:1:88123)"],
        [
            "get (/app/node_modules/lodash/get.js:1:1)",
            "Array.map (<anonymous>)",
            "process.processTicksAndRejections (node:internal/process/task_queues:95:5)",
            "async Promise.all (index 3)",
            "sendReceipt (/app/dist/mail.js:12:5)",
        ],
    ):
        assert thrown_in(*frames) == receipt


def test_a_python_error_is_placed_in_the_innermost_function_of_the_application():
    library = ("/app/.venv/lib/python3.12/site-packages/rows/core.py", 7, "get")
    stack = traceback("KeyError: 'id'", ("/app/a.py", 1, "run"), ("/app/b.py", 2, "read"), library)
    assert group_of("'id'", stack).pattern == "KeyError: 'id' (read in b.py)"


@pytest.mark.parametrize(
    ("message", "stack", "pattern"),
    [
        (
            "",
            v8("AggregateError [ECONNREFUSED]: ", "internalConnectMultiple (node:net:1122:18)"),
            "AggregateError [ECONNREFUSED]",
        ),
        ("null", "", "A value that is not an Error was thrown"),
        ("", "", "An error without a message"),
        ("\x1b[31mBuild\x1b[0m 17 failed", "", "Build <n> failed"),
        ("connect ECONNREFUSED 10.0.0.1:5432", "", "connect ECONNREFUSED <address>:5432"),
        ("connect ECONNREFUSED ::1:5432", "", "connect ECONNREFUSED <address>:5432"),
        ("getaddrinfo ENOTFOUND api.shop.de", "", "getaddrinfo ENOTFOUND <address>"),
        ("HTTP 502 for cus_1317 after 30s", "", "HTTP 502 for <id> after <time>"),
        ("Unknown key AB:CD:EF:01", "", "Unknown key <id>"),
        ("Not among DNS:a.com, DNS:b.org", "", "Not among DNS:<address>"),
        ("Owes $3.50 USD and 12 eur", "", "Owes <n> and <n>"),
        ("HTTPConnectionPool(port=80) is full", "", "HTTPConnectionPool(port=<value>) is full"),
        ('Unexpected token \'a\', "a"b"... is not valid JSON', "", "Unexpected token in JSON"),
        (
            "Command '['/bin/gs', 'a.pdf']' returned non-zero exit status 2.",
            "",
            "Command gs returned non-zero exit status 2.",
        ),
        ("Bad key [redacted]", "", "Bad key <value>"),
    ],
)
def test_the_pattern_names_the_cause(message, stack, pattern):
    assert group_of(message, stack).pattern == pattern


@pytest.mark.parametrize("message", ["null", "job stalled more than allowable limit"])
def test_the_stack_of_an_earlier_attempt_is_ignored(message):
    earlier = v8("TypeError: Cannot read properties of null", "send (/app/mail.js:1:1)")
    assert group_of(message, earlier) == group_of(message)


def test_the_cause_at_the_end_of_a_message_that_was_cut_comes_from_the_stack():
    def failing(cause, frames):
        message = "Command failed: ffmpeg -i a.mov\n" + "frame= 12 fps=0.0\n" * frames + cause
        stored = Privacy(load({})).error(message.encode())
        return group_of(stored, v8(f"Error: {message}", "transcode (/app/video.js:1:1)"))

    assert failing("No space left on device", 9000) == failing("No space left on device", 9)
    assert failing("No space left on device", 9000) != failing("Permission denied", 9000)


def test_nearly_all_random_ids_are_recognised():
    rng, alphabet = random.Random(1), string.ascii_letters + string.digits + "_-"
    ids = ("".join(rng.choices(alphabet, k=21)) for _ in range(5000))
    stray = [id for id in ids if group_of(f"Cart {id} expired").pattern != "Cart <id> expired"]
    assert len(stray) <= 5, stray


def test_an_id_is_fixed():
    assert group_of("Order 17 not found").id == "d3acddcbc6c67419"


def test_the_rules_of_the_migration_to_format_2_never_change():
    lines = gzip.decompress(CORPUS.read_bytes()).splitlines()[::3]
    ids = [format_2.group_of(e["message"], e["stack"]).id for e in map(json.loads, lines)]
    assert hashlib.sha256("".join(ids).encode()).hexdigest()[:16] == "9a0b9e2f65396e7d"


PIECES = [
    *("Traceback (most recent call last):\n", "Exception Group Traceback", "  +-+-- 1 --\n"),
    *('  File "a", line 1, in b\n', "\n    at ", "Command failed: a", "\nCall log:", "[\n  {\n"),
    *('    "path": 1\n  }', "1 validation error for A", "Invalid `a` invocation", "Failed query: "),
    *"\n \"'`\\=:/.-1aB(){é\ud800",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(TEXTS, TEXTS)
def test_any_text_has_a_group(message, stack):
    id, pattern = group_of(message, stack, stack)
    assert len(id) == 16
    assert 0 < len(pattern) < 600


def test_hostile_text_of_any_length_is_grouped_quickly():
    for piece in (*PIECES, "a.", "a/", "1,", "'a ", "a://", "repeat:", " [type=", "\n  a", "($1"):
        text = piece * (1_000_000 // len(piece))
        started = time.process_time()
        group_of(text, text, text)
        group_of("a", PIECES[0] + text)
        assert time.process_time() - started < 0.5, piece
