"""The lines of `job.log()`: whose are kept, and making them safe to keep."""

from collections.abc import Sequence

import orjson

from collector.core.settings import Settings
from collector.model.snapshot import JobSnapshot
from collector.redaction.privacy import Privacy, Raw

MAX_LINES = 100
LINES_TO_READ = MAX_LINES + 1  # One more than is kept shows that there were earlier ones.
MAX_CHARACTERS = 32_000


class LogPolicy:
    """STORE_LOGS, which also decides on a job's last progress."""

    def __init__(self, settings: Settings, privacy: Privacy) -> None:
        self._whose = settings.store_logs if settings.store_enabled else "none"
        self._skips = privacy.skips

    def keeps(self, queue: str, is_errored: bool) -> bool:
        is_wanted = self._whose == "all" or (self._whose == "errored" and is_errored)
        return is_wanted and not self._skips(queue)  # Logs often quote the payload.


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
