"""Text as people paste it into a search, and the jobs that each store must then give."""

import json

from tests.support.history import finish

TRACE = "0af7651916cd43dd8448eb211c80319c"
ORDER = "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"
UNDEFINED = "Cannot read properties of undefined (reading 'id')"


def _threw(kind):
    stack = json.dumps([f"{kind}: {UNDEFINED}\n    at run (job.js:1)"] if kind else [])
    return {"state": "Failed", "last_error": UNDEFINED, "stacktrace": stack}


JOBS = {
    "ann": {"data": {"to": "ann@example.com", "subject": "card declined"}},
    "marked": {"data": {"email": "an\u200bn@example.com\u200e"}},
    "mary": {"data": {"to": "mary-ann@example.com", "subject": "declined card"}},
    "australia": {"data": {"to": "ann@example.com.au"}, "result": '{"status":"archived"}'},
    "irish": {"data": {"to": "o'brien@example.com", "order": ORDER}},
    "traced": {"otel_trace_id": TRACE, "logs": '["Zipped"]'},
    "child": {"trace_id": "flow7"},
    "type": _threw("TypeError"),
    "range": _threw("RangeError"),
    "removed": _threw(None),
    "version": {"data": {"v": "1.10"}},
    "amount": {"data": '{"v":1.10}'},
    "string": {"data": json.dumps(json.dumps({"user": {"id": 7}, "tags": ["red", "blue"]}))},
    "body": {"data": {"body": json.dumps([{"sku": "A1"}]), "parts": [json.dumps({"n": 3})]}},
}
# These mean the same in `q` and in `query`.
WORDS = [
    *(
        (address, "ann marked")
        for address in (
            *("ann@example.com", "ann@\u200bexample.com", "\u202aann@example.com\u202c\u200e"),
            *("\ufeffann@example.com\u200d", "‘ann@example.com’", "“ann@example.com”"),
            *("«ann@example.com»", "(ann@example.com)", "to:ann@example.com"),
            *("To: <ann@example.com>", "email=ann@example.com", '{"to":"ann@example.com"}'),
            "{'rcpt': 'ann@example.com'}",
        )
    ),
    ("‘o’brien@example.com’", "irish"),
    (f"X-Request-Id: {ORDER.replace('-', chr(0x2011))}", "irish"),
    ("‘card declined’", "ann"),
    ("„card declined“", "ann"),
    (f"traceparent: 00-{TRACE}-b7ad6b7169203331-01", "traced"),
    (f'"traceId": "{TRACE}",', "traced"),
    (f"trace_id={TRACE}", "traced"),
    ("trace_id=flow7", "child"),
    ("TypeError: Cannot read…", "type removed"),
    (f"RangeError: {UNDEFINED}", "range removed"),
    ("TypeError:", "type"),
    ("archiv", "australia"),
    ("zipped", "traced"),
]
QUERIES = [
    ("\u200edata.to:‘ann@example.com’\u200b", "ann"),
    ('data.email:"an\\u200bn@example.com\\u200e"', "marked"),
    ('data.v:"1.10"', "version"),
    ("data.v:1.1", "amount"),
    ("data.v:1.10", "version amount"),
    ("data.user.id:7 data.tags:red", "string"),
    ("data.body.sku:A1 data.body.0.sku:A1 data.parts.n:>2", "body"),
]
CASES = [
    *(({name: text}, ids) for text, ids in WORDS for name in ("q", "query")),
    *(({"query": text}, ids) for text, ids in QUERIES),
]


def records(at):
    return [finish(id, at, queue="pasted", **job) for id, job in JOBS.items()]
