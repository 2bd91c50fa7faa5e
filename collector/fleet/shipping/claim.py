"""Which history file ships under an INSTANCE_NAME.

The file and ClickHouse both keep the claim: a random number, with a count of the batches shipped
under it. While the two agree, ClickHouse has all that is not in the outbox. If they differ, one
side has been restored or emptied, so the file makes a new claim and offers all its rows again. A
copy of the file then finds that its claim is not the latest, and is refused like any other file.
"""

import secrets
import sqlite3
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import orjson

from collector.core.clock import now_ms
from collector.core.errors import HoofprintError
from collector.fleet.connection import ClickHouse
from collector.model.keys import SEQ_BITS
from collector.model.record import COMPLETED, FAILED, OPEN_STATUSES
from collector.store import gaps, meta, outbox, swept
from collector.store.database import as_json, transaction
from collector.store.write.bulk_insert import paced

_STATE = "ship_state"  # Keys of `meta`.
_REPLACES = "ship_replaces"  # A claim from which this file may take the name.
# A replica may lag for a moment, which must not be taken for a restored ClickHouse.
_CATCH_UP_SECONDS = (0.1, 0.5, 2)


class NameTaken(HoofprintError):
    """Another file ships under this INSTANCE_NAME."""


@dataclass
class State:
    """What the file remembers of its shipping."""

    instance: str
    file: int
    claim: int = 0
    is_confirmed: bool = False  # ClickHouse has the claim, and the outbox has all that it lacks.
    is_all_in_outbox: bool = False
    batches: int = 0
    batch_end: int | None = None  # The last outbox id of a batch that may have arrived in part.
    # ClickHouse may have had the rows up to this time before the claim, also under these numbers.
    overlap_to: int = 0
    former_files: list[int] = field(default_factory=list)

    def save(self, db: sqlite3.Connection) -> None:
        meta.put(db, _STATE, as_json(asdict(self)))


@dataclass
class Claim:
    """A row of `claims`."""

    instance: str
    file: int
    claim: int
    generation: int = 1
    version: int = 0
    batches: int = 0
    is_retired: bool = False
    ttl_days: float = -1  # Until the first report.
    last_seen: int = 0
    lag_ms: int = 0
    read_at: int = 0  # When the collector last read its queues, and last looked for incidents.
    watched_at: int = 0
    # What retention had deleted from the file before anything was shipped.
    completed_expired_to: int = 0
    failed_expired_to: int = 0
    attempts_expired_to: int = 0

    def origin(self) -> dict[str, object]:
        """The columns that say where a new version of a row comes from.

        The version rises whatever the clock does. After a crash, the clock skips those in use.
        """
        self.version = max(self.version + 1, time.time_ns())
        return {name: getattr(self, name) for name in ("instance", "file", "claim", "version")}

    def send(self, store: ClickHouse, table: str, rows: Iterable[dict[str, Any]]) -> None:
        """A later version replaces an earlier one, so rows may be sent any number of times."""
        origin = self.origin()
        store.add(table, [row | origin for row in rows])

    def publish(self, store: ClickHouse) -> None:
        self.send(store, "claims", [asdict(self)])


def saved_state(db: sqlite3.Connection) -> State | None:
    text = meta.get(db, _STATE, None)
    return State(**orjson.loads(text)) if text else None


def begin(db: sqlite3.Connection, instance: str) -> State:
    """Start the outbox, so that retention keeps the rows even if ClickHouse is away at first."""
    state = saved_state(db)
    if state is None or state.instance != instance:
        # It may be a copy of a file that goes on under the old name, so it needs its own number.
        former_files = [*state.former_files, state.file] if state else []
        state = State(instance, secrets.randbits(32), former_files=former_files)
    if not outbox.is_on(db):  # Changes have gone unnoted.
        state.is_confirmed = state.is_all_in_outbox = False
    if not state.is_confirmed:
        _offer_all(db, state)
    return state


def _offer_all(db: sqlite3.Connection, state: State) -> None:
    if not state.is_all_in_outbox:
        state.save(db)
        paced(outbox.fill(db))
        state.is_all_in_outbox = True
        state.save(db)


def latest(store: ClickHouse, instance: str) -> Claim | None:
    sql = "select * from latest_claims where instance = {name:String}"
    return next((Claim(**row) for row in store.rows(sql, name=instance)), None)


def refusal(state: State, replaces: int | None, found: Claim | None) -> str | None:
    """Why this file may not ship under its name; None if it may."""
    if not found or found.is_retired or found.claim in (state.claim, replaces):
        return None
    other = "A copy of this history file" if found.file == state.file else "Another history file"
    seen = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(found.last_seen / 1000))
    return (
        f"{other} ships as {found.instance!r}, last at {seen}. Give this collector its own "
        "INSTANCE_NAME or, if this file replaces that one, run `hoofprint ship --take-over`."
    )


def replaceable(db: sqlite3.Connection) -> int | None:
    claim: int | None = meta.get(db, _REPLACES, None)
    return claim


def allow_replacing(db: sqlite3.Connection, found: Claim) -> None:
    meta.put(db, _REPLACES, found.claim)


def confirm(store: ClickHouse, db: sqlite3.Connection, state: State) -> Claim:
    """The file's claim, which is a new one unless both sides agree."""
    found = latest(store, state.instance)
    for pause in _CATCH_UP_SECONDS:
        if not _is_behind(found, state, replaceable(db)):
            break
        time.sleep(pause)
        found = latest(store, state.instance)
    if reason := refusal(state, replaceable(db), found):
        raise NameTaken(reason)
    if found and found.claim == state.claim and state.is_confirmed and not found.is_retired:
        # A batch is counted in ClickHouse first, so that may be one ahead.
        ahead = found.batches - state.batches
        if ahead == 0 or (ahead == 1 and state.batch_end):
            return found
    return _claim_anew(store, db, state, found)


def _is_behind(found: Claim | None, state: State, replaced: int | None) -> bool:
    """Whether ClickHouse shows less than it has confirmed to this file."""
    if found and found.claim == state.claim:
        return state.is_confirmed and found.batches < state.batches
    return state.is_confirmed and (not found or found.claim == replaced)


def _claim_anew(
    store: ClickHouse, db: sqlite3.Connection, state: State, former: Claim | None
) -> Claim:
    numbers = "select count() from claims where file = {file:UInt32} and instance != {name:String}"
    while store.tuples(numbers, file=state.file, name=state.instance)[0][0]:
        state.file = secrets.randbits(32)
    state.claim, state.is_confirmed = secrets.randbits(63), False
    with transaction(db):
        state.save(db)
        if former:
            allow_replacing(db, former)
    _offer_all(db, state)

    swept_to = [swept.newest(db, each) for each in (COMPLETED, FAILED)]
    if former:
        _note_what_was_missed(db, former, max(swept_to))
        claim = replace(former, generation=former.generation + 1, is_retired=False, batches=0)
        claim.file, claim.claim = state.file, state.claim
    else:
        claim = Claim(state.instance, state.file, state.claim, last_seen=now_ms())
        claim.completed_expired_to, claim.failed_expired_to = swept_to
        claim.attempts_expired_to = swept.newest(db, swept.ATTEMPTS)
        claim.lag_ms = outbox.lag_ms(db)
    _drop_open_jobs(store, state.instance)
    claim.publish(store)

    (seq,) = store.tuples(
        "select max(seq) from jobs where instance = {name:String} or file in {files:Array(UInt32)}",
        name=state.instance,
        files=state.former_files,
    )[0]
    state.overlap_to = max(now_ms(), seq >> SEQ_BITS) if former or seq else 0
    state.is_confirmed, state.batches, state.batch_end = True, 0, None
    state.save(db)
    return claim


def _note_what_was_missed(db: sqlite3.Connection, former: Claim, swept_to: int) -> None:
    """The span between the end of what was shipped and the start of what this file holds."""
    shipped_to = min(former.last_seen - former.lag_ms, former.read_at or former.last_seen)
    starts = db.execute("select queue, min(recorded_since) from streams group by queue").fetchall()
    with transaction(db):
        for queue, since in starts:
            if (held_from := max(since, swept_to)) > shipped_to:
                gaps.note_unshipped(db, queue, shipped_to, held_from, rows=None, jobs=None)


def retire(store: ClickHouse, claim: Claim) -> None:
    """The instance's history stays, and its silence no longer counts as missing coverage."""
    _drop_open_jobs(store, claim.instance)
    replace(claim, is_retired=True).publish(store)


def _drop_open_jobs(store: ClickHouse, instance: str) -> None:
    """Nothing would ever end or expire the open jobs of a claim that is over."""
    rows = f"instance = {{name:String}} and status in {OPEN_STATUSES}"
    if store.tuples(f"select count() from unfinished where {rows}", name=instance)[0][0]:
        store.execute(
            f"alter table {store.stored('unfinished')} delete where {rows}", name=instance
        )
