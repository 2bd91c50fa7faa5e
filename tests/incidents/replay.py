"""Made-up traffic, written through the real store and watched on a clock that the test moves."""

import copy
import itertools
import json
import random

from collector.core.clock import DAY, SECOND
from collector.core.settings import load
from collector.incidents import answers, incidents, judging
from collector.incidents.facts.work import next_state
from collector.incidents.limits import Limits
from collector.incidents.observation import Observation
from collector.model.depths import Depths
from collector.model.record import Attempt, Batch, Cursor, Scan, Unfinished
from collector.store import meta
from collector.store.write import store
from tests.support.history import finish, open_history

MIDNIGHT = 20_000 * DAY
USUAL = ("Order 17 has no lines", "HTTP 500 for user 9", "Card declined")
REFUSED = "connect ECONNREFUSED 10.0.0.7:443"


class Replay:
    def __init__(self, path, start=MIDNIGHT, seed=1, **settings):
        self.db = open_history(path)
        self.db.execute("pragma synchronous = off")
        meta.put(self.db, meta.KEEPS_UNFINISHED, True)
        self.now = self.first_watched_at = self.present_since = start
        self.chance = random.Random(seed)
        self.depths, self.abandoned = {}, set()
        self._created_at = {}  # Under another time, an id would be another job.
        self.silence(**settings)
        self._states, self._known, self._ids = {}, set(), itertools.count(1)
        self._batch, self._step, self._recorded_since = Batch(), 1, start

    def become(self, other):
        """Take over another replay's history and state, which is quicker than to play it again."""
        other.db.backup(self.db)
        state = {name: value for name, value in vars(other).items() if name not in ("db", "_ids")}
        vars(self).update(copy.deepcopy(state), _ids=itertools.count(next(other._ids)))
        return self

    def silence(self, **settings):
        self._silences = load(settings).incidents_silence

    def run(self, duration, traffic=lambda: None, step=5 * SECOND, *, is_present=True):
        """Let time pass. `traffic` adds what happened in each step, and then the rules look."""
        self._step = step
        for _ in range(duration // step):
            self.now += step
            traffic()
            store.commit(self.db, self._batch)
            self._batch = Batch()
            if is_present:
                self._look()
            else:
                self.present_since, self._states = self.now, {}
        self._step = SECOND
        return self.incidents()

    def _look(self):
        self._states = {
            queue: next_state(self._states.get(queue), depths, queue in self.abandoned, self.now)
            for queue, depths in self.depths.items()
        }
        seen = self.observation()
        incidents.note(seen, judging.symptoms(seen, self._states))

    def observation(self):
        known = incidents.open_incidents(self.db), answers.mutes(self.db, self._silences)
        times = self.now, Limits(), self.first_watched_at, self.present_since
        return Observation(self.db, *times, *known)

    def incidents(self):
        return incidents.read(self.db, "true order by id")

    def _moment(self, queue):
        if queue not in self._known:
            self._known.add(queue)
            cursor = Cursor(queue, "bull", queue, queue, self._recorded_since, "0-0")
            self._batch.cursors[queue], self._batch.scans[queue] = cursor, Scan(self.now)
        return self.now - self.chance.randrange(self._step)

    def finish(self, queue, error="", id=None, **fields):
        if error:
            fields = {"state": "Failed", "last_error": error, "final_stack": ""} | fields
        at = fields.pop("at", None) or self._moment(queue)
        if id in self._created_at:
            fields["created_at"] = self._created_at.pop(id)
        record = finish(id or next(self._ids), at, queue=queue, **fields)
        self._batch.records.append(record)
        if id:
            self._batch.changes.append(record)

    def throw(self, queue, error, id=None, attempts=1):
        """A run that will be retried. With an id, its job is stored as retrying."""
        at, event = self._moment(queue), f"{next(self._ids)}-0"
        job = str(id or event)
        created_at = self._created_at.setdefault(job, at - 100)
        self._batch.attempts.append(
            Attempt(queue, job, "send", created_at, job, 1, "retried", at, at, "", error, "", event)
        )
        if id:
            fields = {"attempts": attempts, "last_error": error, "created_at": created_at}
            self.unfinished(queue, job, "retrying", **fields)

    def unfinished(self, queue, id, status, **fields):
        at = self._moment(queue)
        fields = {"name": "send", "trace_id": id, "created_at": at - 100, "opts": "{}"} | fields
        row = Unfinished(queue, id, status=status, status_since=at, seen_at=at, **fields)
        self._batch.changes.append(row)

    def work(self, queue, per_second, failing=0.03, retrying=0.05, errors=USUAL):
        """One step of a queue's traffic."""
        for _ in range(int(per_second * self._step / SECOND + self.chance.random())):
            if self.chance.random() < retrying:
                self.throw(queue, self.chance.choice(errors))
            self.finish(queue, self.chance.choice(errors) * (self.chance.random() < failing))

    def hold(self, queue, waiting=0, active=0, **flags):
        """Set what polls of Redis show from now on."""
        self._moment(queue)
        depths = Depths({"waiting": waiting, "active": active}, False, 10_000, None)
        depths.ready_since = {b"1": self.now} if waiting else {}
        depths.active_since = {b"2": self.now} if active else {}
        vars(depths).update(flags)
        self.depths[queue] = depths

    def flow(self, id, **child_options):
        """A parent in `reports` whose child in `pages` has failed."""
        self.hold("reports")
        self.unfinished("reports", id, "waiting-children", name="report", created_at=self.now - DAY)
        lineage = {"parent_queue": "reports", "parent_id": id, "trace_id": id}
        opts = json.dumps(child_options)
        self.finish("pages", "No such font", f"{id}-page", name="page", opts=opts, **lineage)
