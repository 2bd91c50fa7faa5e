"""The log of who looked at what."""

import json
import re
from urllib.parse import quote

import pytest

from tests.api.guarded import (
    BEARER,
    SIGN_ON,
    TOKEN,
    access_lines,
    locked_server,
)


@pytest.fixture(scope="module")
def signed_on(history, tmp_path_factory):
    settings = SIGN_ON | {"LOG_ACCESS": "all", "LOG_LEVEL": "error", "STORE_REDACT_KEYS": "none"}
    with locked_server(history, tmp_path_factory.mktemp("sso"), has_log=True, **settings) as server:
        yield server


def test_the_log_says_who_looked_at_what(signed_on, client):
    ann = client(signed_on.url, **{"x-user": "ann", "x-forwarded-for": "192.0.2.9"})
    ann.get("/v1/jobs/twice", params={"queue": "orders"})
    ann.get("/static/base.css")
    ann.get("/ready")
    assert access_lines(signed_on)[-1] == (
        'user="ann" via=sso client="192.0.2.9" status=200 method=GET '
        'path="/v1/jobs/twice" parameters="queue=orders"'
    )
    client(signed_on.url, **BEARER).get("/v1/queues")
    assert access_lines(signed_on)[-1].startswith('user="api" via=token ')


def test_the_log_holds_no_secret_and_no_forged_field_or_line(signed_on, client):
    name, forged = 'a" via=password x="', 'b"\nINFO Access: user="boss"\u2028\x1b[2J'
    visitor = client(signed_on.url, **{"x-user": name})
    before = len(signed_on.log.splitlines())
    secrets = {"api_key": "a hunter22", "u": "https://u:hunter22@host/", "t": f"is {TOKEN}"}
    visitor.get(f"/{TOKEN}%0A", params={"q": forged} | secrets)
    visitor.get("/" + "%01" * 900, params={"q": '"' * 2000})
    lines = signed_on.log.splitlines()[before:]
    assert len(lines) == 2
    assert not re.search(f"hunter22|{TOKEN}|\x1b", lines[0])
    for line in lines:
        fields = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*"|\w+)', line)
        assert " ".join(key for key, _ in fields) == "user via client status method path parameters"
        assert json.loads(fields[0][1]) == name
    assert lines[1].endswith('…"')


@pytest.mark.parametrize(
    "query",
    [
        "q=%ED%A0%80%FF%00&%00=1&=",
        "q=" + quote(r'{"token": "x", "a": "\ud800"}'),
        "q=" + quote('{"token": ' + "[" * 3000),
        "a=1&" * 2000,
    ],
    ids=["not UTF-8", "half a surrogate pair", "deep JSON", "many parameters"],
)
def test_an_odd_address_is_answered_and_logged(signed_on, client, query):
    before = len(access_lines(signed_on))
    assert client(signed_on.url, **BEARER).get(f"/-/actor.json?{query}").status_code == 200
    assert len(access_lines(signed_on)) == before + 1
