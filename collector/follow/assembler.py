"""From entries to records: feeds the trackers, reads the hashes and hands over batches."""

import logging
from collections.abc import Callable, Collection, Sequence

from collector.bullmq.events import Finish, Job
from collector.bullmq.finishes import assemble
from collector.bullmq.hashes import WITHOUT_RESULT, Found, JobHash, Lookup, read_hashes
from collector.bullmq.keys import QueueNames, whole_number
from collector.bullmq.lineage import Ancestry, Lineage
from collector.bullmq.streams import Entry, id_ms
from collector.clock import now_ms
from collector.follow import memory, scout
from collector.follow.stream import Stream
from collector.history.privacy import Privacy
from collector.history.record import Batch, Record
from collector.history.schema import FAILED
from collector.redis_io.client import Redis, is_denied
from collector.redis_io.wire import ReplyError
from collector.settings import Settings

log = logging.getLogger(__name__)

_CLOCK_SLACK_MS = 2
# A job to read: one that has finished, or one to remember in case it will be removed.
_Want = tuple[Stream, Job, Finish | None]


class Assembler:
    def __init__(
        self, settings: Settings, redis: Redis, names: QueueNames, streams: Collection[Stream]
    ) -> None:
        self._redis = redis
        self._privacy = Privacy(settings)
        self._ancestry = Ancestry(redis, names, self._privacy)
        self._streams = streams
        self._keeps_history = settings.store_enabled
        self.count_from_ms = 0  # Earlier events go to history, but not to counters.

    def replay(self, stream: Stream) -> None:
        """After a restart, learn again what the events before the cursor said of open jobs."""
        if not stream.cursor.replay_from:
            return
        tracker = stream.tracker
        tracker.clear()
        read = 0
        start = stream.cursor.replay_from.encode()
        for page in scout.pages(self._redis, stream, start, stream.last_id):
            tracker.feed(page)
            read += len(page)
            if read > scout.MAX_LEAD:
                tracker.clear()
                break
        self._want_early(stream, [job for jobs in tracker.tables() for job in jobs.values()])

    def take(self, stream: Stream, entries: list[Entry]) -> None:
        """Apply entries. Sends nothing to Redis, so it cannot fail half-way."""
        progress = stream.tracker.feed(entries)
        stream.advance(entries)
        stream.finishes.extend(progress.finishes)
        # In a backlog most jobs have long finished, so reading them early would read them twice.
        if stream.series.behind_ms is None or not stream.tracker.retains_jobs:
            self._want_early(stream, progress.changed.values())
        for job_id in progress.added:
            self._ancestry.forget(stream.queue.base + job_id)
        stream.series.note_events(progress.events)
        if id_ms(entries[-1][0]) >= self.count_from_ms:
            stream.series.stalls += progress.stalls

    def settle(self, streams: Sequence[Stream], deliver: Callable[[Batch], None]) -> None:
        """Do the streams' work. If Redis fails, what is left stays with them for another try."""
        self._make_room()
        # Early reads go first: they race the workers.
        wants: list[_Want] = [
            (stream, job, None)
            for stream in streams
            for job in stream.changed
            if stream.tracker.holds(job)
        ]
        wants += [(stream, finish.job, finish) for stream in streams for finish in stream.finishes]
        wants_hash = [self._wants_hash(job, finish) for _, job, finish in wants]
        lookups = [_lookup(*want) for want, read in zip(wants, wants_hash, strict=True) if read]
        done = 0
        for chunk in read_hashes(self._redis, lookups, WITHOUT_RESULT):
            found: list[Found] = []
            for job_hash in chunk:
                while not wants_hash[done + len(found)]:
                    found.append(None)
                found.append(job_hash)
            self._settle_some(wants[done : done + len(found)], found, streams, deliver)
            done += len(found)
        for stream in streams:
            stream.changed.clear()
        self._settle_some(wants[done:], [None] * (len(wants) - done), streams, deliver)

    def _want_early(self, stream: Stream, jobs: Collection[Job]) -> None:
        if not self._keeps_history:
            jobs = [job for job in jobs if job.name is None and job.early is None]
        stream.changed.extend(jobs)

    def _wants_hash(self, job: Job, finish: Finish | None) -> bool:
        if finish and finish.reused:
            return False
        return self._keeps_history or (job.name is None and job.early is None)

    def _make_room(self) -> None:
        memory.make_room([stream.tracker for stream in self._streams], now_ms())

    def _settle_some(
        self,
        wants: list[_Want],
        found: list[Found],
        streams: Sequence[Stream],
        deliver: Callable[[Batch], None],
    ) -> None:
        hashes = self._verified(wants, found)
        lineages = self._lineages(wants, hashes)
        batch = Batch()
        last: dict[Stream, Finish] = {}
        for (stream, job, finish), job_hash, lineage in zip(wants, hashes, lineages, strict=True):
            if finish:
                stream.tracker.note_removal(job_hash is None)
                batch.records.append(self._record(stream, finish, job_hash, lineage))
                last[stream] = stream.finishes.popleft()
            elif job_hash:
                stream.tracker.remember(job, job_hash, lineage)
        for stream in streams:
            if stream in last or (not stream.finishes and (stream.unsaved or stream.gaps)):
                cursor = stream.cursor_at(last[stream]) if stream.finishes else stream.cursor
                batch.cursors[cursor.key] = cursor
                batch.gaps += stream.gaps
                stream.gaps, stream.unsaved = [], bool(stream.finishes)
        if batch.cursors:
            deliver(batch)
        if wants and wants[0][2] is None:
            self._make_room()

    def _verified(self, wants: list[_Want], found: list[Found]) -> list[JobHash | None]:
        """The hashes, without those that may be another job's. Marks finishes that were retried."""
        hashes: list[JobHash | None] = []
        scouted: dict[Stream, bool] = {}
        for (stream, job, finish), job_hash in zip(wants, found, strict=True):
            if isinstance(job_hash, ReplyError):
                stream.series.lookup_errors["denied" if is_denied(job_hash) else "wrong_type"] += 1
                log.warning("Cannot read a job of %r: %s", stream.queue.label, job_hash)
                job_hash = None
            elif job_hash is None:
                if finish and self._wants_hash(job, finish):
                    stream.series.lookup_errors["not_found"] += 1
            elif _is_doubtful(job, finish, job_hash):
                if stream not in scouted:
                    scouted[stream] = scout.scout(self._redis, stream)
                came_back, reused = scout.later_events(stream, job.id)
                if not scouted[stream]:  # The stream cannot tell, so the clocks must.
                    reused |= _is_after(job_hash.created_at, id_ms(job.first_event))
                    came_back |= bool(finish and _is_after(job_hash.finished_on, finish.event_ms))
                if reused:
                    job_hash = None
                elif finish and came_back:
                    finish.retried = True
            hashes.append(job_hash)
        return hashes

    def _lineages(self, wants: list[_Want], hashes: list[JobHash | None]) -> list[Lineage | None]:
        """What was found early stands: by the finish, a job's ancestors may be gone."""
        links = [
            job_hash.parent_link() if job_hash and job_hash.parent and not job.lineage else None
            for (_, job, _), job_hash in zip(wants, hashes, strict=True)
        ]
        resolved = self._ancestry.resolve(filter(None, links))
        return [
            resolved[link] if link else job.lineage
            for (_, job, _), link in zip(wants, links, strict=True)
        ]

    def _record(
        self, stream: Stream, finish: Finish, job_hash: JobHash | None, lineage: Lineage | None
    ) -> Record:
        record = assemble(stream.queue.label, finish, job_hash, lineage, self._privacy)
        if finish.event_ms >= self.count_from_ms:
            named = job_hash or finish.job.early or finish.job.name is not None
            stream.series.note_finish(record, bool(named), finish.job.runs)
        if self._keeps_history and record.payload == "missed":
            stream.series.payloads_missed += 1
        return record


def _lookup(stream: Stream, job: Job, finish: Finish | None) -> Lookup:
    """Measure only what may be large and is not known: every command costs Redis."""
    key = stream.queue.base + job.id
    clean = job.added_ms is not None and not job.setbacks
    stack = () if clean and not (finish and finish.state == FAILED) else ("stacktrace",)
    if job.early and isinstance(job.early.data, bytes):
        return Lookup(key, stack, job.early.size)
    return Lookup(key, ("data", *stack))


def _is_doubtful(job: Job, finish: Finish | None, job_hash: JobHash) -> bool:
    # BullMQ's own ids come back only after the queue is obliterated.
    if not job.id.isdigit() or job_hash.has_custom_id:
        return True
    if finish:
        return not job_hash.finished_on or _is_after(job_hash.finished_on, finish.event_ms)
    return _is_after(job_hash.created_at, id_ms(job.first_event))


def _is_after(raw_time: bytes | None, event_ms: int) -> bool:
    return (whole_number(raw_time) or 0) > event_ms + _CLOCK_SLACK_MS
