"""Turning what a job's hash says into a record, the same way for streams and for repair."""

import orjson

from collector.grouping.stacks import own_stack, read_stack
from collector.model.record import COMPLETED, JobFields, Record
from collector.model.snapshot import JobSnapshot, Lineage, scheduler_of, whole_number
from collector.redaction.privacy import Privacy, Raw, label


def describe(
    record: JobFields,
    job: JobSnapshot,
    lineage: Lineage | None,
    privacy: Privacy,
    outcome: Raw,
    max_stacks: int | None = None,
    secrets: tuple[str, ...] = (),
) -> tuple[str, ...]:
    """Fill in the fields that are valid whenever the hash is read, and the result or latest error.

    Returns the secrets of its payload and options, with those that were known before.
    """
    queue = record.queue
    payload = privacy.payload(queue, job.data)
    secrets += payload.secrets
    record.data, record.payload = payload.text, payload.status
    if job.name is not None:
        record.name = label(job.name)
        record.created_at = whole_number(job.created_at) or record.created_at
        opts = privacy.json(job.opts)
        record.opts = opts.text
        secrets += opts.secrets
        has_trace = '"tm"' in opts.text or '"telemetry"' in opts.text
        if has_trace and (trace := job.otel_trace_id) in opts.text:  # Redaction may remove it.
            record.otel_trace_id = trace
    record.worker = label(job.worker)
    if job.scheduler or not record.id.isdecimal():
        record.scheduler_id = label(job.scheduler) or scheduler_of(record.id)

    record.trace_id = privacy.trace_id(queue, job.data) if privacy.traces else ""
    if lineage:
        record.parent_queue, record.parent_id, record.root_queue, record.root_id = lineage[:4]
        record.execution_depth = lineage.depth
        record.trace_id = record.trace_id or lineage.trace_id or lineage.root_id
    record.trace_id = record.trace_id or record.id

    own_secrets = secrets and tuple(dict.fromkeys(secrets))
    error = outcome
    if isinstance(record, Record) and record.state == COMPLETED:
        result = privacy.payload(queue, outcome, secrets)
        record.result = result.text
        secrets += result.secrets
        error = job.failed_reason if max_stacks != 0 else None
    stacks = privacy.stacks(job.stacktrace, secrets)[:max_stacks] if job.stacktrace else []
    if stacks:
        record.stacktrace = orjson.dumps(stacks).decode()
    if error is None and stacks:  # A manual retry deletes the reason and keeps the stack.
        error = message_of(stacks[-1]).encode()
    elif error == b"" and stacks and not (stack := read_stack(stacks[-1])).message:
        # The type stands in for the message. A failure keeps BullMQ's reason if that adds nothing.
        has_failed = isinstance(record, Record) and record.state != COMPLETED
        error = b"" if has_failed and stack.type == "Error" else stack.type.encode()
    if isinstance(error, bytes):
        record.last_error = privacy.error(error, secrets)
    return own_secrets


def final_stack(failure: Record, privacy: Privacy) -> str:
    """A failure's last stack, unless a stall or a throw without one came after it."""
    return privacy.error(
        own_stack(failure.last_error, failure.stacktrace, failure.attempts).encode()
    )


def add_outcome(record: Record, job: JobSnapshot) -> None:
    """Fill in the fields that are valid only if the hash still describes this very finish."""
    record.finished_on = finished = whole_number(job.finished_on)
    started = whole_number(job.processed_on)
    if finished is not None and started is not None and finished >= started:
        record.duration_ms = finished - started
    record.attempts = whole_number(job.attempts or job.v4_attempts) or 0
    if job.v4_attempts is not None:  # That count includes steps and rate limits.
        record.has_thrown = bool(job.failed_reason or job.stacks)
    if stalls := job.stalls or job.old_stalls:
        record.stalls = max(record.stalls, whole_number(stalls) or 0)


def message_of(stack: str) -> str:
    """The error's message or, if it has none, its type, as `AggregateError [ECONNREFUSED]`."""
    read = read_stack(stack)
    return read.message or read.type
