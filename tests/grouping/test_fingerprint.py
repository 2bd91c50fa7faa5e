"""Errors group by cause. The pairs are model-labelled."""

import pytest

from collector.store.migrations.fingerprint import fingerprint


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("connect ECONNREFUSED 10.0.0.1:5432", "connect ECONNREFUSED 192.168.4.17:6432"),
        ("connect ECONNREFUSED ::1:5432", "connect ECONNREFUSED 127.0.0.1:5432"),
        ("getaddrinfo ENOTFOUND a.example.com", "getaddrinfo ENOTFOUND shop.example.org"),
        ("Order 404 not found", "Order 18233 not found"),
        ("No such customer: cus_1317", "No such customer: cus_NffrFeUfNVxHib"),
        ("Lost 9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d", "Lost aaaaaaaa-3b7d-4bad-9bdd-000000000000"),
        ("Lost deadbeefcafe", "Lost 123456789012"),
        ("Mailbox ana@example.com is full", "Mailbox bo.li+x@mail.example.org is full"),
        ("Timed out after 5000ms", "Timed out after 31.5ms"),
        ("Expired at 2026-01-02T03:04:05.678Z", "Expired at 2025-11-30 23:59:59+01:00"),
        ("Expired on Mon, 05 Jan 2026 10:00:00 GMT", "Expired on Tue, 3 Feb 2026 11:30:00 GMT"),
        ("HTTP 500 from https://a.example/x/1", "HTTP 500 from https://b.example/y?z=2"),
        ("ENOENT: open '/tmp/a/report.pdf'", "ENOENT: open '/var/up/b.png'"),
        ("Missing items 1, 2, 3", "Missing items 44"),
        ("Query returned 12 rows", "Query returned 7 rows"),
        ("child bull:a:17 failed", "child bull:a:9b1deb4d-3b7d failed"),
        ("Boom\n    at a (x.js:1:2)", "Boom\n    at b (y.js:3:4)"),
    ],
)
def test_same_cause(first, second):
    assert fingerprint(first)[0] == fingerprint(second)[0], (
        fingerprint(first),
        fingerprint(second),
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("connect ECONNREFUSED 10.0.0.1:443", "connect ETIMEDOUT 10.0.0.1:443"),
        ("HTTP 404", "HTTP 500"),
        ("Request failed with status code 404", "Request failed with status code 500"),
        ("Upstream responded with 429", "Upstream responded with 503"),
        ("404 from upstream", "500 from upstream"),
        ("Request failed (404)", "Request failed (500)"),
        ('{"statusCode":404}', '{"statusCode":500}'),
        ("Process exited with code 1", "Process exited with code 137"),
        ("Prisma error P2002", "Prisma error P2025"),
        (
            "Cannot read properties of null (reading 'id')",
            "Cannot read properties of null (reading 'x')",
        ),
        ("Invalid call:\n\nUnique constraint failed", "Invalid call:\n\nRecord not found"),
    ],
)
def test_different_cause(first, second):
    assert fingerprint(first)[0] != fingerprint(second)[0]


def test_the_pattern_is_readable():
    error = "HTTP 502 for cus_1317 at 10.0.0.1:443 after 30s"
    assert fingerprint(error)[1] == "HTTP 502 for <id> at <address> after <n>s"
