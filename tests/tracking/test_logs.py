"""What is kept of a job's log lines and progress."""

import json

import pytest

from collector.core.settings import load
from collector.model.snapshot import JobSnapshot
from collector.redaction.privacy import Privacy
from collector.tracking import logs

PRIVACY = Privacy(load({}))
JOB = JobSnapshot(data=b'{"apiKey":"zqsecret"}')


def test_lines_and_progress_are_masked_with_the_payloads_secrets():
    assert logs.logs_as_text([b"sent zqsecret"], JOB, PRIVACY) == '["sent [redacted]"]'
    progress = logs.progress_as_text(
        b'{"using":"zqsecret"}', logs.secrets_of(JOB, PRIVACY), PRIVACY
    )
    assert json.loads(progress) == {"using": "[redacted]"}


@pytest.mark.parametrize(("count", "length", "kept"), [(101, 5, 100), (20, 4000, 8)])
def test_the_newest_lines_are_kept_and_a_cut_is_said(count, length, kept):
    lines = [str(n).ljust(length, ".").encode() for n in range(count)]
    first, *rest = json.loads(logs.logs_as_text(lines, JOB, PRIVACY))
    assert first == "[earlier lines are left out]"
    assert rest == [line.decode() for line in lines[-kept:]]


@pytest.mark.parametrize(
    ("whose", "expected"),
    [("errored", [True, False]), ("all", [True, True]), ("none", [False] * 2)],
)
def test_whose_logs_are_kept(whose, expected):
    settings = load({"STORE_LOGS": whose, "STORE_SKIP_PAYLOAD_QUEUES": "private"})
    policy = Privacy(settings)
    assert [policy.keeps_logs("q", is_errored) for is_errored in (True, False)] == expected
    assert not policy.keeps_logs("private", True)
