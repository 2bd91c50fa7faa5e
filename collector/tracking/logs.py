"""The lines of `job.log()` and a last progress, made safe to keep."""

from collections.abc import Sequence

import orjson

from collector.model.snapshot import JobSnapshot
from collector.redaction.privacy import Privacy, Raw

MAX_LINES = 100
LINES_TO_READ = MAX_LINES + 1  # One more than is kept shows that there were earlier ones.
MAX_CHARACTERS = 32_000


def logs_as_text(lines: Sequence[bytes], job: JobSnapshot, privacy: Privacy) -> str:
    """The newest lines that fit the limits, redacted, as a JSON array; empty if there are none."""
    if not lines:
        return ""
    secrets = secrets_of(job, privacy)
    kept: list[str] = []
    room = MAX_CHARACTERS
    for line in reversed(lines[-MAX_LINES:]):
        text = privacy.error(line, secrets)
        if (room := room - len(text)) < 0:
            break
        kept.append(text)
    if len(kept) < len(lines):
        kept.append("[earlier lines are left out]")
    return orjson.dumps(kept[::-1]).decode()


def masked_logs(logs: str, secrets: Sequence[str], privacy: Privacy) -> str:
    """Lines that were read before the job returned these secrets."""
    if not (logs and secrets):
        return logs
    lines = [privacy.error(line.encode(), secrets) for line in orjson.loads(logs)]
    return orjson.dumps(lines).decode()


def progress_as_text(progress: Raw, secrets: Sequence[str], privacy: Privacy) -> str:
    return privacy.json(progress, secrets).text


def secrets_of(job: JobSnapshot, privacy: Privacy) -> tuple[str, ...]:
    values = (job.data, job.opts, job.result)
    return tuple(secret for value in values for secret in privacy.json(value).secrets)
