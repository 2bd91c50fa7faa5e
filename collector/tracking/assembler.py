"""From events to batches: feeds the trackers, builds records, and delivers them with cursors."""

import time
from collections.abc import Collection, Sequence

from collector.core.settings import Settings
from collector.model.events import Event
from collector.model.record import Attempt, Batch
from collector.redaction.privacy import Privacy
from collector.tracking.fetcher import Fetch, Fetcher
from collector.tracking.job import Job
from collector.tracking.job_reader import JobReader
from collector.tracking.lineage import Ancestry
from collector.tracking.recorder import Recorder
from collector.tracking.saver import Deliver, Saver
from collector.tracking.stream import Stream
from collector.tracking.tracker import Ending, Fate, Finish

_STACK_BYTES_PER_RUN = 64 * 2**10


class Assembler:
    def __init__(
        self, settings: Settings, jobs: JobReader, streams: Collection[Stream], deliver: Deliver
    ) -> None:
        privacy = Privacy(settings)
        self._ancestry = Ancestry(jobs, privacy)
        self._recorder = Recorder(settings, privacy)
        self._fetcher = Fetcher(jobs, self._ancestry, privacy)
        self._streams = streams
        self._keeps_history = settings.store_enabled
        self._keeps_unfinished = settings.store_enabled and settings.store_unfinished
        self._deliver = deliver
        self.saver = Saver(self._recorder, streams, deliver, self._keeps_unfinished)
        self.count_from_ms = 0  # Earlier events go to history, but not to counters.

    def take(self, stream: Stream, events: list[Event]) -> None:
        """Apply events. This asks nothing of the source, so it cannot fail half-way."""
        update = stream.tracker.feed(events, time.monotonic())
        stream.advance(events)
        stream.note_events(events[-1], bool(update.added))
        stream.fates.extend(update.fates)
        # In a backlog most jobs have long finished, so reading them early would read them twice.
        if not stream.is_behind or not stream.tracker.retains_jobs:
            stream.changed.extend(update.changed.values())
        else:
            stream.changed.extend(job for job in update.changed.values() if job.has_setbacks)
        self._ancestry.forget(stream.queue, update.added)
        stream.series.note_events(events, stream.is_behind)
        if events[-1].time_ms >= self.count_from_ms:
            stream.series.stalls += update.stalls

    def settle(self, streams: Sequence[Stream]) -> None:
        """Fetch hashes for pending jobs, build records, and deliver them with their cursors.

        If the source fails, what is left stays with the streams for another try.
        """
        for stream in streams:
            self.saver.save_forgotten(stream)
        self.saver.mark_all_if_full(streams)
        # Early reads go first, because they race the workers.
        fetches = [fetch for stream in streams for fetch in self._early_fetches(stream)]
        fetches += [self._final_fetch(stream, fate) for stream in streams for fate in stream.fates]
        left = len(fetches)
        for fetched in self._fetcher.fetch(fetches):
            left -= len(fetched)
            self._send(self._batch(fetched, streams, is_last=not left))
            for fetch in fetched:
                fetch.hash = None  # Or a round would hold the payloads of all its jobs at once.
            self.saver.make_room()
        for stream in streams:
            stream.changed.clear()
            self.saver.save_marked(stream)
        self._close(streams)

    def checkpoint(self, value: int) -> None:
        """Have this stored after all that has been delivered so far."""
        self._deliver(Batch(checkpoint=value))

    def shut_down(self) -> None:
        """Store the jobs that are only in memory. This asks nothing of the source."""
        streams = [each for each in self._streams if not each.fates and not each.needs_replay]
        for stream in streams:
            self.saver.save_all(stream)
        self._close(streams)

    def _close(self, streams: Sequence[Stream]) -> None:
        batch = Batch()
        for stream in streams:
            stream.close(batch)
        self._send(batch)

    def _send(self, batch: Batch) -> None:
        if batch.cursors or batch.changes or batch.attempts or batch.scans:
            self._deliver(batch)

    def _early_fetches(self, stream: Stream) -> list[Fetch]:
        changed = (job for job in stream.changed if stream.tracker.holds(job))
        jobs = {job.id: job for job in changed if not self._postpone_read(job)}
        for job in stream.to_save.values():
            # A running job is read again for its worker and its logs.
            is_outdated = job.early_starts < job.starts or job.state == "active"
            if is_outdated and stream.tracker.holds(job):
                jobs[job.id] = job
        return [Fetch(stream, job, None, True) for job in jobs.values() if self._needs_hash(job)]

    def _postpone_read(self, job: Job) -> bool:
        """Each read brings all of a job's stacks, so one that has many is read every few runs.

        Otherwise its cost would grow with the square of its attempts. Saving it reads it too.
        """
        stacks = job.early.stacktrace if job.early and self._keeps_unfinished else None
        runs = max(1, job.starts - job.early_starts)
        if not isinstance(stacks, bytes) or len(stacks) <= runs * _STACK_BYTES_PER_RUN:
            return False
        job.early_starts = min(job.early_starts, job.starts - 1)
        return True

    def _final_fetch(self, stream: Stream, fate: Fate) -> Fetch:
        needs_hash = type(fate) is Finish and not fate.reused and self._needs_hash(fate.job)
        if type(fate) is Ending and fate.job and not stream.tracker.get(fate.job.id):
            needs_hash = stream.has_sent(fate.job.id) and fate.status != "vanished"
        return Fetch(stream, fate.job or Job(b"", 0), fate, needs_hash)

    def _needs_hash(self, job: Job) -> bool:
        """Without a history, the metrics need a hash only for a job's name and its throws."""
        return self._keeps_history or job.has_setbacks or (job.name is None and job.early is None)

    def _batch(self, fetched: list[Fetch], streams: Sequence[Stream], is_last: bool) -> Batch:
        batch = Batch()
        last: dict[Stream, Fate] = {}
        for fetch in fetched:
            if isinstance(fetch.fate, Finish):
                self._finish(fetch, fetch.fate, batch)
            elif fetch.fate:
                fetch.job.early = fetch.hash or fetch.job.early
                self._end(fetch.stream, fetch.fate, batch)
            else:
                self._review(fetch, batch)
                continue
            last[fetch.stream] = fetch.stream.fates.popleft()
        for stream in streams:
            if is_last:
                stream.hand_over(batch)
            elif stream in last:
                stream.hand_over_to(last[stream], batch)
        return batch

    def _review(self, fetch: Fetch, batch: Batch) -> None:
        stream, job, found = fetch.stream, fetch.job, fetch.hash
        if not stream.tracker.holds(job):
            return
        if job.is_only_listed and (not found or found.finished_on):
            stream.tracker.drop(job.id)
            return
        if found:
            stream.tracker.remember(job, found)
        attempts = self._recorder.review(stream.queue.label, job, found)
        self._add_attempts(stream, attempts, batch)
        # After a crash, a stored attempt needs its job's row, whose options tell later throws.
        if attempts and job.state == "delayed" and not job.has_row:
            stream.to_save[job.id] = job

    def _finish(self, fetch: Fetch, finish: Finish, batch: Batch) -> None:
        stream, job = fetch.stream, fetch.job
        stream.tracker.note_removal(fetch.hash is None)
        queue = stream.queue.label
        record, attempts = self._recorder.finish(queue, finish, fetch.hash)
        batch.records.append(record)
        # A custom id may have a row from an earlier job, which this finish proves to be gone.
        has_custom_id = not job.id.isdigit() or '"jobId"' in record.opts
        may_have_row = job.has_row or job.added_ms is None or has_custom_id
        if self._keeps_unfinished and (may_have_row or record.successor_id):
            batch.changes.append(record)
        if attempts:
            # Without the job's earlier life they have no numbers, so the merge stores them.
            self._add_attempts(stream, attempts, Batch() if record.starts is None else batch)
        if finish.event.time_ms >= self.count_from_ms:
            stream.series.note_finish(record, job.name is not None, job.runs)

    def _end(self, stream: Stream, ending: Ending, batch: Batch) -> None:
        kept = stream.tracker.get(ending.event.job_id or b"")
        row, attempts = self._recorder.ending(stream.queue.label, ending, kept)
        self._add_attempts(stream, attempts, batch)
        if self._keeps_unfinished:
            batch.changes.append(row)

    def _add_attempts(self, stream: Stream, attempts: list[Attempt], batch: Batch) -> None:
        for attempt in attempts:
            stream.tracker.last_throw_ms = attempt.ended_at
            if attempt.ended_at >= max(self.count_from_ms, stream.counted_to_ms):
                stream.series.note_failed_attempt(attempt.name)
        if self._keeps_unfinished:
            batch.attempts += attempts
