"""Secrets inside strings and lists go, and ordinary words and ids stay."""

import json
import re
import time

import pytest
from msgspec.structs import astuple

from collector.core.settings import load
from collector.model.snapshot import Oversize
from collector.redaction.privacy import Privacy
from tests.redaction.redaction_promises import check
from tests.redaction.score import JOBS, score
from tests.redaction.score import filled as filled_line

GUARD = Privacy(load({}))
OFF = Privacy(load({"STORE_REDACT_KEYS": "none"}))
SECRET = "Zq7hunter22Xw"
LONG = SECRET * 3

# In each text, § stands for a short secret and ¶ for one of 39 characters.
TEXTS = [
    "fatal: unable to access 'https://user:§@host/a.git/': 403",
    "https://¶@github.com/a.git",
    "https://x-access-token:§@github.com/a.git",
    "redis://:§@cache:6379/0",
    "postgres://app:§@db:5432/shop?application_name=a@b",
    "mongodb+srv://ann@example.com:§@cluster.example.com/db",
    "https://host/logs?token=§",
    "https://host/logs?page=2&access_token=§&user=ann",
    "https://host/a?X-Amz-Expires=60&X-Amz-Signature=§",
    "https://host/a?sv=2024&amp;sig=§",
    "https://host/maps?key=¶&q=Leeds",
    "https://host/data/2.5/weather?q=Oslo&appid=¶&units=metric",
    "https://host/latest.json?app_id=¶",
    "POST https://host/v3/¶ failed, as did https://host/v6/¶/latest/USD",
    "https://host/trigger/paid/with/key/¶ https://host/hooks/¶",
    "https://host/login?next=%2Fa%3Ftoken%3D§%26b%3D1",
    "grant_type=password&username=ann&password=§",
    "user[password]=§&user%5Bpassword%5D=§",
    "user=ann&pass=§",
    "Authorization: Bearer §",
    "curl -H 'authorization: Basic §' https://host",
    "Authorization: SSWS §",
    "Proxy-Authorization: Digest §",
    "sent Bearer § and got 401",
    "GET / HTTP/1.1\r\nX-Api-Key: §\r\nHost: a",
    "Server=db;User Id=sa;Password=§;Encrypt=true",
    "Driver=x;Uid=sa;Pwd=§",
    "AccountName=a;AccountKey=§;EndpointSuffix=core.windows.net",
    "cache:6380,password=§,ssl=True",
    "host=db password='§' dbname=shop",
    "SMTP_PASS=§ AWS_SECRET_ACCESS_KEY=§ node send.js",
    "Command failed: mysqldump --password § shop",
    "Command failed: curl -u ann:§ https://host",
    'Bad request: {"user":"ann","password":"§"}',
    'Bad request: "{\\"apiKey\\":\\"§\\",\\"a\\":1}"',
    "config { auth: { user: 'ann', pass: '§' } }",
    "headers={'X-Api-Key': b'§'}",
    "sent [ 'x-api-key', '§' ]",
    "sent { name: 'X-Auth-Token', value: '§' }",
    "Invalid token: §",
    "Key (reset_token)=(§) already exists.",
    "<wsse:Password>§</wsse:Password>",
    "first\nghp_¶ github_pat_¶ glpat-¶ npm_¶",
    "Invalid key sk_live_¶, whsec_¶",
    "key sk-¶ or xoxb-¶",
    "https://hooks.slack.com/services/T01/B02/§",
    "https://discord.com/api/webhooks/123/§",
    "https://api.telegram.org/bot123:§/sendMessage",
    "Command failed: mysqldump -u root -p§ shop",
    "Open https://crm.example.com/reset-password/¶ or https://crm.example.com/orders/1f2e3d4c5b6a",
    "<a href='/users/accept-invitation/§?utm_source=a1b2c3d4'>Join</a>",
    "https://click.example.com/L0/https:%2F%2Fhost%2Freset-password%2F¶%3Futm_source%3Da1b2c3d4",
    "https://host/go?to=%2fverify%3fuid%3da1b2c3d4e5%26t%3d¶ and ?to=%2Forders%2F1f2e3d4c5b6a",
    "https://host/#/verify?uid=a1b2c3d4e5&t=§.",
    "https://host/oauth/callback?code=¶&scope=read",
    "Your temporary password is § until Monday",
    "Invalid API key: §",
    "-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY----- is invalid",
]


def filled(text):
    return text.replace("§", SECRET).replace("¶", LONG)


def through_every_path(guard, text):
    return [
        guard.error(text.encode()),
        *guard.stacks(json.dumps([text]).encode()),
        json.loads(guard.json(json.dumps({"a": [text]}).encode()).text)["a"][0],
        *json.loads(guard.json(json.dumps({text: 1}).encode()).text),
    ]


@pytest.mark.parametrize("text", TEXTS)
def test_only_the_secret_is_taken_out_of_a_text(text):
    expected = text.replace("§", "[redacted]").replace("¶", "[redacted]")
    assert through_every_path(GUARD, filled(text)) == [expected] * 4
    assert through_every_path(GUARD, expected) == [expected] * 4
    assert through_every_path(OFF, filled(text)) == [filled(text)] * 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("amqp://app:p@ss@mq/vhost", "amqp://app:[redacted]@mq/vhost"),
        ("mysql://app:a/b#c?d@db/shop", "mysql://app:[redacted]@db/shop"),
        ("Uid=sa;Pwd={a;b c};X=1", "Uid=sa;Pwd=[redacted];X=1"),
        ("Uid=sa;Password=two words;X=1", "Uid=sa;Password=[redacted];X=1"),
        ("Cookie: a=1; sid=abc\nHost: h", "Cookie: [redacted]\nHost: h"),
        ("Authorization: Bearer x", "Authorization: Bearer [redacted]"),
        ('Authorization: Digest user="a", response="b"', "Authorization: Digest [redacted]"),
        ("Login with password: swordfish", "Login with password: [redacted]"),
        ('got {"password":"a\\"b c","n":1}', 'got {"password":"[redacted]","n":1}'),
        ('got {"password":"cut sho', 'got {"password":"[redacted]'),
        ("Your Acme code is 493021.", "Your Acme code is [redacted]."),
        ("493021 is your login code", "[redacted] is your login code"),
        ("Enter the verification code 493021", "Enter the verification code [redacted]"),
        ("<p>Your OTP:</p>\n<b>493 021</b>", "<p>Your OTP:</p>\n<b>[redacted]</b>"),
        ("Card 4242 4242 4242 4242 was declined", "Card [redacted] was declined"),
        ("İİ token=abc def", "İİ token=[redacted] def"),
        ("jwt eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2lnbmF0dXJl bad", "jwt [redacted] bad"),
        ("AIza" + "a1" * 17 + "b", "AIza[redacted]"),
        (f"SG.{'a' * 22}.{'b' * 43}", "SG.[redacted]"),
        ("-----BEGIN PRIVATE KEY-----\nMIIE\ncut", "-----BEGIN PRIVATE KEY-----[redacted]"),
    ],
)
def test_a_secret_is_taken_out_whole(text, expected):
    assert through_every_path(GUARD, text) == [expected] * 4


@pytest.mark.parametrize(
    "text",
    [
        "bypass=cache&compass=north&passenger=ann&boarding_pass=BA117",
        "0c1f7a52-33de-4b0a-9d11-6a2b7e90c4f1 507f1f77bcf86cd799439011 cus_NffrFeUfNV2Hib",
        "task-0c1f7a5233de4b0a9d116a2b7e90c4f1 risk_live_0c1f7a5233de4b0a9d11",
        "sk-0c1f7a52-33de-4b0a-9d11-6a2b7e90c4f1 npm_package_dependencies_typescript",
        "https://host:8443/@ann?email=ann@example.com&key=photos/a.jpg",
        "https://host/a?appid=440&app_id=507f1f77bcf86cd799439011",
        "https://host/a?appId=0c1f7a52-33de-4b0a-9d11-6a2b7e90c4f1",
        "https://host/v1/orders/0c1f7a5233de4b0a9d116a2b7e90c4f1 /v2/list-all-open-orders-2026",
        "https://host/v1/0c1f7a5233de4b0a9d116a2b7e90c4f1.jpg /hooks/useShoppingCartTotals",
        "ssh://git@github.com/a.git http://[::1]:80/@ann",
        "Could not refresh token: connect ECONNREFUSED 10.0.0.1:443",
        "Failed to read secret: AccessDeniedException",
        "POST https://host/oauth/token: 401 Unauthorized",
        "Unexpected token '<', \"<!DOCTYPE \"... is not valid JSON",
        'password authentication failed for user "app"',
        "password: must have 8 characters",
        "Missing bearer authentication, token=undefined",
        "max_tokens=4096 tokens: 12 pass=2 auth=oauth2",
        'select * from "users" where "token" = $1',
        "token = fetch_token(user)",
        "missing fields ['password', 'email']",
        "arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod/db-AbC123",
        "-----BEGIN PUBLIC KEY-----\nMIIB\n-----END PUBLIC KEY-----",
        "https://shop.example.com/order-confirmation/0c1f7a5233de4b0a9d116a2b7e90c4f1",
        "https://host/login/bg-3f9a2c1d.png https://host/reset-password/how-it-works-in-2026",
        "exited with code 1234; error code: 21211; your promo code is 202603; ?token=USDC",
        "The password is incorrect. Invalid credentials: ann@example.com",
        "order 4242424242424241 at 1772440000123",
        "docker run -u 1000:1000 image",
    ],
)
def test_ordinary_text_stays(text):
    assert through_every_path(GUARD, text) == [text] * 4


JSON_TEXTS = [
    '[["Accept","*/*"],["Authorization","§"]]',
    '{"rawHeaders":["Host","a","X-Api-Key","§","Accept","*/*"]}',
    '{"sent":["cookie","§"]}',
    '{"headers":[{"name":"Authorization","value":"§"},{"name":"Host","value":"a"}]}',
    '[{"Value":"§","Name":"DB_PASSWORD"},{"key":"token","value":"§"}]',
    '{"args":["deploy","--api-key","§"]}',
    '{"auth":{"user":"ann","pass":"§"}}',
    '{"user[name]":"ann","user[password]":"§","smtp[pass]":"§"}',
    '{"smtpPass":"§","MQ_PASS":"§","passphrase":"§","db_pwd":"§","cookies":"§"}',
    '{"body":"[[\\"x-api-key\\",\\"§\\"]]"}',
    '{"password_confirmation":"§","apiKeys":["§"],"tokens":["§"],"secrets":{"a":"§"}}',
    '{"credentials":{"user":"ann","key":"§"},"encryptionKey":"§","privateKeyPem":"§","otp":"§"}',
    '{"encryption":{"mode":"gcm","key":"§"},"magicLink":"https://host/m/§"}',
    """{"api:key":"§","config['access']['key']":"§"}""",
    '{"config[\\"api\\"][\\"key\\"]":"§"}',
    '{"url":"https:\\/\\/ann:§@host"}',
    '{"url":"https://host?a=1\\u0026token\\u003d§"}',
]


@pytest.mark.parametrize("text", JSON_TEXTS)
def test_a_secret_in_json_is_taken_out_and_masked_in_errors(text):
    raw = filled(text).encode()
    cleaned = GUARD.json(raw)
    assert json.loads(cleaned.text) == json.loads(text.replace("§", "[redacted]"))
    assert (
        GUARD.error(f"{SECRET} was refused".encode(), cleaned.secrets) == "[redacted] was refused"
    )
    assert astuple(OFF.json(raw)) == (raw.decode(), "full", ())


@pytest.mark.parametrize(
    "text",
    [
        '{"bypass": "cache", "compass": "north", "passenger": "Ann", "boardingPass": "BA117"}',
        '{"pass": 2, "fail": 0, "a": {"pass": true}, "auth": "oauth2", "acceptsCookies": false}',
        '{"fields": ["password", "email"], "changed": ["id", "token", "line1"]}',
        '{"name": "Reset password", "value": 3, "key": "photos/a.jpg", "signature": "Ann"}',
        '{"token": "USDC", "authorization": {"status": "failed"}, "costPerToken": 0.0000025}',
        '{"tokens": 120433, "tokenId": "4412", "nextPageToken": "a1b2c3d4", "passwordAge": "3d"}',
        '{"idempotencyKey": "0c1f7a5233de4b0a9d116a2b7e90c4f1", "orderId": "4242424242424242"}',
        '{"email": "a@b.example", "code": "SPRING10", "error": {"code": 21211}}',
    ],
)
def test_ordinary_json_is_kept_to_the_letter(text):
    assert astuple(GUARD.json(text.encode())) == (text, "full", ())


@pytest.mark.parametrize(
    "text",
    [
        '{"card":{"number":"«4242424242424241»","cvv":«123»,"last4":"4241"}}',
        '{"number":«4242424242424242»,"securityCode":"«1234»"}',
        '{"email":"ann@example.com","code":"«493021»"}',
        '{"otp":«493021»,"backupCodes":["«a1b2-c3d4»"],"pin":"«0042»"}',
        '{"mailgunKey":"«0c1f7a5233de4b0a9d116a2b7e90c4f1»","tenantKey":"acme"}',
    ],
)
def test_codes_cards_and_keys_go(text):
    assert score([text])[1::2] == ([], [])


def test_the_corpus_keeps_its_rates():
    secrets, leaked, others, lost = score(JOBS)
    assert len(JOBS) >= 200
    assert len(leaked) / len(secrets) <= 0.02, leaked
    assert len(lost) / len(others) <= 0.005, lost


def test_the_quick_test_changes_nothing_in_the_corpus():
    for line in JOBS:
        for part in re.split(" !! | => ", re.sub("[«»]", "", filled_line(line))):
            check(part.encode())


def test_a_name_is_found_at_any_place_of_a_long_text():
    for place in range(960, 1020):
        text = f"{'a ' * 1000:.{place}}\nclient_secret: {SECRET}\n{'b ' * 1000}"
        assert GUARD.error(text.encode()) == text.replace(SECRET, "[redacted]")


def test_keys_that_differ_only_in_their_secrets_both_stay():
    cleaned = GUARD.json(b'{"https://h?token=aaaa":1,"https://h?token=bbbb":2}')
    assert list(json.loads(cleaned.text).values()) == [1, 2]


def test_a_password_from_a_url_is_masked_in_its_decoded_form():
    secrets = GUARD.json(b'{"url":"smtp://ann:p%40ss1@mail"}').secrets
    assert GUARD.error(b"535 p@ss1 refused", secrets) == "535 [redacted] refused"


def test_configured_keys_count_in_text_too():
    guard = Privacy(load({"STORE_REDACT_KEYS": "iban,пароль"}))
    text = "payer_iban=DE02&token=t1&Пароль=abc&pass=word at ftp://a:b@c"
    expected = "payer_iban=[redacted]&token=[redacted]&Пароль=[redacted]&pass=[redacted] at ftp://a:[redacted]@c"
    assert guard.error(text.encode()) == expected


def test_masking_does_not_mask_its_own_mark():
    assert GUARD.error(b"a hunter22 b", ["hunter22", "reda", "cted"]) == "a [redacted] b"


def test_the_head_of_a_huge_error_may_end_inside_a_password():
    head = Oversize(b"clone https://ann:" + LONG.encode() * 3)
    head.size = 30_000_000
    assert SECRET[:4] not in GUARD.error(head)


@pytest.mark.parametrize(
    "unit",
    [
        *("://a:", "://", "token:", "token: a", "token=", "token: 1(", "a token: b.", "token "),
        *("eyJ", "-eyJ", "sk-", "_", "-", "bearer ", "<token>", "(token)=(", ";pwd=", "pwd={"),
        *("token','", "pass='", "auth=", "auth%3d", "cookie:", "authorization: a ", " -u ", "\\"),
        *("?key=", "BEGIN PRIVATE KEY-----", "&token='", "t_"),
        *(
            "/reset/",
            "/reset/a1b2c3d4 ",
            "mysql ",
            "otp:<",
            "your code is ",
            "1234 ",
            "key=",
            "--a ",
        ),
    ],
)
def test_time_is_linear_in_the_length_of_hostile_text(unit):
    def seconds(length):
        raw = ("token='x' " + unit * (length // len(unit))).encode()
        started = time.process_time()
        GUARD.error(raw)
        return time.process_time() - started

    # Sixteen times the text would take 256 times as long if the time were quadratic.
    assert seconds(64_000) < 64 * max(seconds(4_000), 0.001)


AWKWARD = [b"", b"\xff\0token=\xff", b'{"a":1,"a":2}', b'"\\ud800token=abcd"', b"token:'\\"]


@pytest.mark.parametrize("raw", [*AWKWARD, *(filled(text).encode() for text in JSON_TEXTS)])
def test_what_the_fuzzer_checks_holds(raw):
    check(raw)
