"""An incident's wording: our own words in the present tense, with job text between marks.

The marks keep the two apart, so that a purge erases only job text and a change of tense never
touches it. The console, the API, MCP and the notices all read it through this module.
"""

import re
from datetime import UTC, datetime, tzinfo

from collector.core.clock import now_ms

_QUOTED_CHARACTERS = 160
_QUOTE = re.compile("⟦(.*?)⟧")
_NO_MARKS = str.maketrans("⟦⟧", "[]")
# Every verb that a rule's sentence uses. A longer phrase comes before one that it starts with.
_PAST = {
    **{"has failed": "failed", "have failed": "failed", "have all failed": "all failed"},
    **{"has thrown": "threw", "have thrown": "threw", "has been added": "was added"},
    **{"has stalled": "stalled", "have stalled": "stalled"},
    **{"is": "was", "are": "were", "has": "had", "have": "had", "will": "would"},
    **{"cannot": "could not", "take": "took", "takes": "took", "needs": "needed"},
    **{"waits for": "waited for", "wait for": "waited for", "fail": "failed", "fails": "failed"},
}
_QUOTE_OR_VERB = re.compile(rf"⟦.*?⟧|\b(?:{'|'.join(_PAST)})\b")


def quoted(job_text: str) -> str:
    """Job text as part of a sentence: on one line, and short. A cause may stand at either end."""
    line = " ".join(job_text.split()).translate(_NO_MARKS)
    half = _QUOTED_CHARACTERS // 2
    return f"⟦{line}⟧" if len(line) <= _QUOTED_CHARACTERS else f"⟦{line[:half]} … {line[-half:]}⟧"


def jobs_that(count: int, singular: str, plural: str) -> str:
    return f"1 job {singular}" if count == 1 else f"{count:,} jobs {plural}"


def quotes(wording: str) -> list[str]:
    return _QUOTE.findall(wording)


def description(wording: str, is_over: bool = False) -> str:
    """Such as "214 jobs were retrying on connect ECONNREFUSED"."""
    if is_over:
        wording = _QUOTE_OR_VERB.sub(lambda found: _PAST.get(found[0], found[0]), wording)
    return _QUOTE.sub(r"\1", wording)


def period(started_at: int, ended_at: int | None, zone: tzinfo = UTC) -> str:
    """Such as "since 08:56 UTC". One that has ended names its day, so that it never changes."""
    times = started_at, ended_at or now_ms()
    start, end = (datetime.fromtimestamp(ms // 1000, zone) for ms in times)
    first_day, last_day = (f"{moment.day} {moment:%b} " for moment in (start, end))
    is_one_day = start.date() == end.date()
    if not ended_at:
        return f"since {'' if is_one_day else first_day}{start:%H:%M %Z}"
    return f"from {first_day}{start:%H:%M} to {'' if is_one_day else last_day}{end:%H:%M %Z}"


def summary(queue: str, described: str, started_at: int, ended_at: int | None) -> str:
    sentence = f"{described}, {period(started_at, ended_at)}"
    return f"{queue}: {sentence}" if queue else sentence
