"""Counting the jobs that a gap has cost, once repair and a scan have found what they can.

A job that finished within a gap was either unfinished when the gap began, or added during it.
One of the first kind has a row, which the scan has marked as vanished if it was not recovered.
BullMQ's id counter says how many of the second kind there were.
"""

import sqlite3

from collector.model.keys import first_seq
from collector.store.gaps import OpenGap

MAX_IDS = 5_000_000  # Looking up more would take minutes.

_OWN_IDS_FOUND = """
with recursive ids (n) as (select :first union all select n + 1 from ids where n < :last)
select count(*) from ids where n <= :last and (
  exists (select 1 from jobs where id = cast(n as text) and queue = :queue and seq >= :seq)
  or exists (
    select 1 from unfinished indexed by unfinished_by_id
    where id = cast(n as text) and queue = :queue and seen_at >= :early and status != 'deduplicated'
  )
)
"""
# A job with a custom id raises the counter too. It is recognized by the time it was added.
_IS_CUSTOM = "(id glob '*[^0-9]*' or cast(id as integer) not between 1 and :last or id glob '0*')"
_OTHERS_FOUND = f"""
select count(*) + (
  select total(count) from unfinished
  where queue = :queue and status = 'deduplicated' and created_at between :since and :until
) from (
  -- A job whose hash was gone at its finish has no time. Each such finish stands for one job.
  select id, iif(created_at, created_at, -seq) from jobs
  where seq >= :seq and queue = :queue and {_IS_CUSTOM}
    and (created_at between :since and :until or (not created_at and finished_at >= :since))
  union
  select id, created_at from unfinished
  where queue = :queue and status != 'deduplicated' and {_IS_CUSTOM}
    and created_at between :since and :until
)
"""


def jobs_missing(
    db: sqlite3.Connection, gap: OpenGap, counter: int, counted_at: int, slack_ms: int
) -> int | None:
    """How many jobs of a trimmed gap have no fate in the file, or None if that cannot be told.

    `counter` was read at `counted_at`, after the gap. Workers' clocks may be `slack_ms` behind.
    """
    before, since, events_lost = db.execute(
        "select id_counter, id_counter_ms, events_lost from gaps where id = ?", (gap.id,)
    ).fetchone() or (None, 0, None)
    if before is None or not 0 <= counter - before <= MAX_IDS:
        return None
    early = since - slack_ms
    values = {"queue": gap.queue, "first": before + 1, "last": counter, "seq": first_seq(early)}
    values |= {"early": early, "since": since + 1, "until": counted_at}
    unexplained = counter - before - db.execute(_OWN_IDS_FOUND, values).fetchone()[0]
    if unexplained:
        unexplained -= int(db.execute(_OTHERS_FOUND, values).fetchone()[0])
    (vanished,) = db.execute(
        "select count(*) from unfinished"
        " where queue = ? and status = 'vanished' and status_since >= ?",
        (gap.queue, gap.from_ms),
    ).fetchone()
    missing: int = max(0, unexplained) + vanished
    return missing if events_lost is None else min(missing, events_lost)
