"""Redact, then cut; and withhold what cannot be redacted."""

import json
import random

import pytest
from msgspec.structs import astuple

from collector.core.limits import MAX_READ_BYTES
from collector.core.settings import load
from collector.model.snapshot import Oversize
from collector.query.user_text import pieces
from collector.redaction.cutting import true_size
from collector.redaction.labels import label, original
from collector.redaction.privacy import Privacy


def privacy(**environment):
    return Privacy(load(environment))


@pytest.mark.parametrize(
    "text",
    [
        '{"password":"hunter22"}',
        '{"a":[{"b":{"user_Pass-Word" : "hunter22"}}]}',
        '{"headers":{"Authorization":"Bearer hunter22"}}',
        '{"stripeApiKey":{"live":["hunter22"]}}',
        '{"pass\\u0077ord":"hunter22"}',
        '{"a":{"token":"hunter22"},"a":1}',
        json.dumps({"body": json.dumps({"client_secret": "hunter22"})}),
        '{"token":"hunter22","half":"\\ud800"}',
        '{"token":"hunter22", broken',
        '{"token":"hunter22","n":NaN}',
        "[" * 100_000 + '{"token":"hunter22"}' + "]" * 100_000,
    ],
    ids=lambda text: text[:40],
)
def test_a_secret_never_survives_and_the_result_is_json(text):
    cleaned = privacy().json(text.encode())
    assert "hunter22" not in cleaned.text
    assert isinstance(json.loads(cleaned.text.encode()), dict)


@pytest.mark.parametrize(
    "text",
    ['{"tokens": 12, "big": 123456789012345678901234567890}', '"a\\nb"', '{"x":"token"}', "1.10"],
)
def test_a_payload_without_secrets_is_kept_to_the_letter(text):
    assert astuple(privacy().json(text.encode()))[:2] == (text, "full")


def test_names_can_be_added_or_exempted_and_redaction_turned_off():
    raw = b'{"password":"a","payer_iban":{"n":1},"gameToken":"hunter22"}'
    assert privacy(STORE_REDACT_KEYS="None").json(raw).text == raw.decode()
    changed = json.loads(privacy(STORE_REDACT_KEYS="IBAN, !game_token").json(raw).text)
    assert changed == {
        "password": "[redacted]",
        "payer_iban": "[redacted]",
        "gameToken": "hunter22",
    }


def test_numbers_beside_a_secret_keep_every_digit():
    numbers = (
        '"a":0.1234567890123456789012345,"b":1.10,"c":1e400,"d":123456789012345678901234567890'
    )
    raw = f'{{"costPerToken":0.0000025,{numbers},"half":"\\ud800","password":"hunter22"}}'
    assert privacy().json(raw.encode()).text == raw.replace("hunter22", "[redacted]")


def test_a_secret_is_masked_where_the_payload_or_the_result_repeats_it():
    guard = privacy()
    payload = guard.json(b'{"pin":"4821","sms":"Use 4821 today","order":948211}')
    assert json.loads(payload.text) == {
        **{"pin": "[redacted]", "sms": "Use [redacted] today", "order": 948211}
    }
    result = guard.json(b'{"sent":[4821,"4821!"],"cost":1.10}', payload.secrets)
    assert result.text == '{"sent":["[redacted]","[redacted]!"],"cost":1.10}'
    assert guard.error(b"order 948211: bad 4821", payload.secrets) == "order 948211: bad [redacted]"


def test_redacted_values_are_masked_in_errors_and_stacks():
    guard = privacy()
    secrets = guard.json(b'{"authorization":"Bearer abc\\"def","lot":"1234"}').secrets
    assert guard.error(b'bad key abc"def for 1234', secrets) == "bad key [redacted] for 1234"
    stack = json.dumps(['Error: sent {"k":"abc\\"def"}']).encode()
    assert guard.stacks(stack, secrets) == ['Error: sent {"k":"[redacted]"}']


@pytest.mark.parametrize("filler", ["x", '\\"', "é", "\\u0001", "📦"])
def test_a_cut_value_is_json_within_the_limit_with_its_true_size(filler):
    raw = f'{{"token":"hunter22","text":"{filler * 3000}"}}'.encode()
    cleaned = privacy(STORE_MAX_FIELD_BYTES="1KiB").json(raw)
    cut = json.loads(cleaned.text)
    assert (cleaned.status, cut["_hoofprint"], true_size(cut)) == ("cut", "cut", len(raw))
    assert cut["token"] == "[redacted]"
    assert cut["text"].startswith(json.loads(f'"{filler * 10}"'))
    assert 512 < len(cleaned.text.encode()) <= 1024


def test_cutting_keeps_the_small_fields_at_their_paths():
    file = {"type": "Buffer", "data": [255] * 120_000, "name": "a.pdf"}
    payload = {
        "file": file,
        "html": "x" * 300_000,
        "customerId": "c7",
        "bytes": 3,
        "o": {"id": [1]},
    }
    raw = json.dumps(payload).encode()
    text = privacy().json(raw).text
    cut = json.loads(text)
    assert 250 * 1024 < len(text) <= 256 * 1024
    assert (cut["customerId"], cut["bytes"], cut["o"]) == ("c7", 3, {"id": [1]})
    assert (cut["file"]["name"], cut["file"]["data"][-1]) == ("a.pdf", "[cut from 120000 items]")
    assert cut["html"].endswith("x [cut from 300000 bytes]")
    assert true_size(cut) == len(raw)
    # A purge must not take the marks for something that a user wrote.
    written = {piece.text for piece in pieces({"data": text}, "any")}
    assert "c7" in written
    assert not written & {"cut", str(len(raw)), "[cut from 120000 items]"}


@pytest.mark.parametrize("limit", [256, 1024, 5000])
def test_any_value_is_cut_to_the_limit_and_keeps_its_smallest_field(limit):
    rng = random.Random(limit)

    def value(depth):
        size = rng.choice([0, 1, 3, 40] if depth else [0, 5, 90, 3000])
        if not depth:
            return rng.choice(["é" * size, "\ud800" * size, 10**size, 0.5, None])
        items = [value(depth - 1 if size < 40 else 0) for _ in range(size)]
        keys = ("k" * rng.choice([1, 300]) + str(place) for place in range(size))
        return rng.choice([items, dict(zip(keys, items, strict=True))])

    guard = privacy(STORE_MAX_FIELD_BYTES=str(limit))
    for _ in range(40):
        big = value(rng.randrange(5))
        for whole in (big, {"big": big, "id": 7}):
            raw = json.dumps(whole, separators=(",", ":")).encode()
            text, status, _ = astuple(guard.json(raw))
            assert len(text.encode()) <= limit
            assert true_size(json.loads(text)) == (len(raw) if status == "cut" else None)
        assert json.loads(text)["id"] == 7


def test_an_id_that_is_a_url_loses_its_token_and_stays_its_own():
    ids = [b"https://example.com/a?token=hunter2%d&page=2" % n for n in range(2)]
    stored = [label(id) for id in ids]
    assert [id[:-12] for id in stored] == ["https://example.com/a?token=[redacted]&page=2~"] * 2
    assert [original(id) for id in stored] == ids
    assert [label(id.encode()) for id in stored] == stored
    assert label(b"mail:eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2lnbmF0dXJl")[:-12] == "mail:[redacted]~"
    for plain in ("reset-password:u42x7", "https://example.com/a?page=2"):
        assert label(plain.encode()) == plain


def test_long_errors_and_stacks_are_cut_and_marked():
    guard = privacy(STORE_MAX_FIELD_BYTES="1KiB")
    assert guard.error(b"x" * 5000).endswith("x [cut from 5000 bytes]")
    stacks = guard.stacks(json.dumps(["a" * 2000, "b" * 2000]).encode())
    assert [stack[0] + stack[-21:] for stack in stacks] == [
        *("a[cut from 2000 bytes]", "b[cut from 2000 bytes]")
    ]
    assert sum(map(len, stacks)) <= 1024


def test_the_head_of_a_huge_error_is_marked_and_holds_no_part_of_a_secret():
    head = Oversize(b"x" * 2040 + b"hunter22")
    head.size = 30_000_000
    error = privacy().error(head, ["hunter22-and-more"])
    assert error.endswith("x [cut from 30000000 bytes]")
    assert "hun" not in error


def test_what_is_too_large_to_redact_is_withheld():
    size = MAX_READ_BYTES + 1
    expected = {"_hoofprint": "withheld", "bytes": size, "reason": "too large"}
    assert json.loads(privacy().json(size).text) == expected
    assert json.loads(privacy().json(b"1" * size).text) == expected


@pytest.mark.parametrize("keys", ["", "none"])
def test_a_number_that_python_cannot_read_is_withheld(keys):
    guard = privacy(STORE_REDACT_KEYS=keys, STORE_TRACE_KEYS="ref")
    raw = b'{"ref":%s}' % (b"9" * 5000)
    assert json.loads(guard.json(raw).text)["_hoofprint"] == "withheld"
    assert guard.trace_id("mail", raw) == ""


def test_a_skipped_queue_keeps_no_payload_but_still_masks():
    guard = privacy(STORE_SKIP_PAYLOAD_QUEUES="pay*", STORE_TRACE_KEYS="ref")
    raw = b'{"token":"hunter22","ref":"r1"}'
    assert astuple(guard.payload("payments", raw)) == ("", "skipped", ("hunter22",))
    assert (guard.trace_id("payments", raw), guard.trace_id("mail", raw)) == ("", "r1")


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b'{"meta":{"trace":7},"ref":"r"}', "7"),
        (b'{"meta.trace":"flat"}', "flat"),
        (b'{"token":"hunter22","meta":[],"ref":"r"}', "r"),
        (b'{"ref":{"a":1}}', ""),
        (b"[1]", ""),
    ],
)
def test_trace_id_is_the_first_key_found_after_redaction(raw, expected):
    assert privacy(STORE_TRACE_KEYS="token, meta.trace, ref").trace_id("q", raw) == expected


def test_invalid_text_becomes_storable():
    assert privacy().error(b"a\xff\0b") == "a\ufffd\ufffdb"
    assert privacy().json(b'"a\xed\xa0\x80"').text.encode().startswith(b'"a\xef\xbf\xbd')
