"""Redact, then cut; and withhold what cannot be redacted."""

import json

import pytest

from collector.core.limits import MAX_READ_BYTES
from collector.core.settings import load
from collector.model.snapshot import Oversize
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
    assert privacy().json(text.encode())[:2] == (text, "full")


def test_redaction_can_be_changed_or_turned_off():
    raw = b'{"password":"a","card_number":"b"}'
    assert privacy(STORE_REDACT_KEYS="None").json(raw).text == raw.decode()
    changed = privacy(STORE_REDACT_KEYS="CardNumber").json(raw).text
    assert json.loads(changed) == {"password": "a", "card_number": "[redacted]"}


def test_redacted_values_are_masked_in_errors_and_stacks():
    guard = privacy()
    secrets = guard.json(b'{"authorization":"Bearer abc\\"def","pin":"1234"}').secrets
    assert guard.error(b'bad key abc"def for 1234', secrets) == "bad key [redacted] for 1234"
    stack = json.dumps(['Error: sent {"k":"abc\\"def"}']).encode()
    assert guard.stacks(stack, secrets) == ['Error: sent {"k":"[redacted]"}']


@pytest.mark.parametrize("filler", ["x", '\\"', "é", "\\u0001", "📦"])
def test_a_cut_value_is_json_within_the_limit_with_its_true_size(filler):
    raw = f'{{"token":"hunter22","text":"{filler * 3000}"}}'.encode()
    cleaned = privacy(STORE_MAX_FIELD_BYTES="1KiB").json(raw)
    cut = json.loads(cleaned.text)
    assert (cleaned.status, cut["_hoofprint"], cut["bytes"]) == ("cut", "cut", len(raw))
    assert cut["head"].startswith('{"token":"[redacted]","text":"')
    assert 512 < len(cleaned.text.encode()) <= 1024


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


def test_a_skipped_queue_keeps_no_payload_but_still_masks():
    guard = privacy(STORE_SKIP_PAYLOAD_QUEUES="pay*", STORE_TRACE_KEYS="ref")
    raw = b'{"token":"hunter22","ref":"r1"}'
    assert guard.payload("payments", raw) == ("", "skipped", ("hunter22",))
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
