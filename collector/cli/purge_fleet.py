"""The part of `hoofprint purge` that concerns ClickHouse."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace

from collector.cli.terminal import say
from collector.core.clock import now_ms
from collector.core.errors import HoofprintError, UsageError
from collector.core.settings import Settings
from collector.core.wording import counted
from collector.fleet.connection import ClickHouseError
from collector.fleet.purge import erase, requests
from collector.fleet.purge.scan import Life, Purge, find
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.shipping import claim as claims
from collector.fleet.shipping.shipper import Shipper, connect
from collector.model.keys import LAST_MS, SEQ_BITS
from collector.store import outbox
from collector.store.database import as_json, open_for_writing
from collector.store.indexes import GIVEN
from collector.store.lock import Locked, shipper_lock
from collector.store.purge.scan import Matches

_WAIT_SECONDS = 60


def refuse_earlier_id(group: str | None, selected: Iterable[str]) -> None:
    """As a filter, an earlier id also selects the errors that new rules have merged with it."""
    if later := sorted(set(selected) - {group}):
        raise UsageError(
            f"{group} is an earlier id. Its errors are now in {', '.join(later)}, perhaps with "
            "others. Purge by words, or by one of those ids if all of its jobs may go."
        )


def of_this_instance(db: sqlite3.Connection, wanted: Purge, found: Matches) -> Purge | None:
    """What to erase from ClickHouse, or None if the file is not being shipped."""
    if not (state := claims.saved_state(db)):
        return None
    if not outbox.is_on(db):
        say("This file was once shipped. Purge ClickHouse with --fleet.")
        return None
    # ClickHouse finds the other jobs itself. An open one is gone from it before it purges.
    lives = db.execute(
        f"""select queue, id, created_at, {LAST_MS} from unfinished where {GIVEN}
        union all select queue, id, created_at, finished_at from jobs where {GIVEN}
          and seq in (select seq from outbox where source = 'jobs')""",
        (as_json(found.unfinished), as_json(found.seqs)),
    )
    return wanted._replace(
        filters=replace(wanted.filters, instance=(state.instance,)),
        # Rows are timed by the source's clock, which may be ahead of ours.
        asked_at=max(now_ms(), max(found.seqs + found.attempts, default=0) >> SEQ_BITS),
        erased=tuple(Life(state.instance, *life) for life in lives),
        former_files=tuple(state.former_files),
    )


def preview(settings: Settings, purge: Purge) -> int:
    with closing(erase.connect(settings)) as store:
        group = purge.filters.error_group
        refuse_earlier_id(group, ClickHouseActions(store).selected_by(group))
        found = find(store, purge)
    jobs = len(found.jobs) + len(found.unfinished)
    instances = sorted({row.instance for row in found.jobs + found.unfinished + found.attempts})
    say(
        f"Found {counted(jobs, 'job')} and {counted(len(found.attempts), 'failed attempt')} in "
        f"ClickHouse{', of ' if instances else ''}{', '.join(instances)}."
    )
    return jobs


def preview_if_reachable(settings: Settings, purge: Purge) -> int:
    if settings.clickhouse_url:
        with suppress(ClickHouseError):
            return preview(settings, purge)
    say("The matches in ClickHouse, older ones too, cannot be counted now, but go too.")
    return 0


def request(settings: Settings, purge: Purge) -> None:
    """Call this once the rows are out of the file, or they could still be shipped afterwards."""
    asked_at = max(purge.asked_at, now_ms())
    requests.add(settings.store_db_path, purge._replace(asked_at=asked_at))


def see_it_done(settings: Settings, purge: Purge) -> None:
    """Only a shipper may carry out the request, since it knows when no insert is under way."""
    path, reason = settings.store_db_path, ""
    settings = replace(settings, instance_name="".join(purge.filters.instance or ()))
    try:
        with shipper_lock(path), closing(open_for_writing(path)) as db:
            if not settings.clickhouse_url:
                reason = "No shipper is running, and CLICKHOUSE_URL is not set here."
            else:
                with closing(connect(settings)) as store:
                    Shipper(settings, db, store, sets_ttl=False).ship()
    except Locked:
        reason = "The shipper has not done it yet; its log says why."
        say("Waiting for the shipper. You may stop waiting with Ctrl-C; it carries on.")
        patience, asked_at = _WAIT_SECONDS + settings.clickhouse_ship_seconds, time.time()
        with suppress(FileNotFoundError):
            # While it is at work on a request, the shipper touches that in each round.
            while (last := requests.waiting(path)[-1:]) and (
                time.time() < max(asked_at, last[0].stat().st_mtime) + patience
            ):
                time.sleep(0.1)
    except HoofprintError as error:
        reason = str(error)
    if requests.waiting(path):
        raise HoofprintError(
            f"ClickHouse still has the jobs. {reason} The request waits for `hoofprint ship` in "
            f"{requests.folder(path)}, and `hoofprint check` says when it is done."
        )
    say("Erased the matches from ClickHouse, which deletes their old parts within minutes.")
