"""Finding the traits that set selected jobs apart, in a sample that a store has drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

from collector.history.causes import significance
from collector.history.causes.samples import Kind
from collector.history.causes.significance import Table
from collector.history.causes.traits import Payload, Trait
from collector.history.suspects import MAX_SUSPECTS, SuspectRow
from collector.model.record import storable

_FALSE_ALARMS = 0.01  # The highest probability that chance alone produces any suspect.
_LEAST_JOBS = 3  # A rarer trait, such as a unique id, is not compared.
_LEAST_LEAD = 0.1  # By how much its share of the selected jobs must exceed that of the others.
_LEAST_ODDS_RATIO = 3
_LEAST_RUN = 3  # So many selected jobs in a row may have nothing in common but an outage.
_TESTS_PER_ROUND = 10
_LEAST_LARGE_BYTES = 256
# Of several traits that the same jobs have, the one that comes first here is listed.
_PREFERRED = ("missing", "equals", "starts_with", "at_least", "present")
_NOUNS = {"failed": "failures", "slow": "slow jobs", "waiting": "waiting jobs"}


class ComparedJob(NamedTuple):
    kind: Kind
    stratum: int  # Shared by jobs of one kind and time.
    is_selected: bool
    is_nearest: bool  # It is one of the few others that are nearest to the stratum's selected jobs.
    worker: str
    payload: Payload
    name: str = ""  # Only where jobs of several names are compared with each other.


class _Split(NamedTuple):
    """Jobs by their place in the sample: those with a trait, among those that could have it."""

    having: set[int]
    known: set[int]


def compare(jobs: Sequence[ComparedJob], selection: str) -> list[SuspectRow]:
    """Each suspect's jobs are set aside, so that a trait which only goes with it is not listed."""
    splits = dict(_splits(jobs))
    selected = {place for place, job in enumerate(jobs) if job.is_selected}
    overall = {trait: _table(split, selected) for trait, split in splits.items()}
    leading = {trait: table for trait, table in overall.items() if _leads(table)}
    # A path that only tells of the outcome is no cause, and neither is its presence.
    exclusive = {trait for trait, table in leading.items() if not table.others}
    outcomes = {trait.keys for trait in exclusive if trait.may_follow_from_outcome()}
    candidates = {
        trait: splits[trait]
        for trait in leading
        if not (selection == "failed" and trait in exclusive and trait.keys in outcomes)
    }
    missed = sum(not job.payload.is_whole for job in jobs)
    rows: list[SuspectRow] = []
    # Waiting jobs stand in a row by nature, so there is no outage to mistake them for.
    tests = len(splits), selection != "waiting"
    while len(rows) < MAX_SUSPECTS and (found := _strongest(jobs, candidates, *tests)):
        trait, p_value = found
        rows.append(_row(trait, overall[trait], p_value, selection, missed))
        explained = candidates.pop(trait).having
        rest = {t: _Split(s.having - explained, s.known - explained) for t, s in candidates.items()}
        candidates = {t: split for t, split in rest.items() if _leads(_table(split, selected))}
    return rows


def _splits(jobs: Sequence[ComparedJob]) -> Iterator[tuple[Trait, _Split]]:
    """Every comparison. Which ones are made does not depend on which jobs are selected."""
    having: defaultdict[Trait, set[int]] = defaultdict(set)
    known: defaultdict[tuple[str, Kind], set[int]] = defaultdict(set)
    for place, job in enumerate(jobs):
        for origin, label in (("worker", job.worker), ("name", job.name)):
            if label:
                known[origin, job.kind].add(place)
                having[Trait(origin, (), "equals", label)].add(place)
        if job.payload.traits is not None:
            known["data", job.kind].add(place)
            for trait in job.payload.traits:
                having[trait].add(place)
    # A path is compared within the names that have it. In the others it is not missing.
    by_path: dict[tuple[str, tuple[str, ...]], set[int]] = {}
    partial = {place for place, job in enumerate(jobs) if not job.payload.is_whole}
    for trait, places in having.items():
        if len(places) < _LEAST_JOBS:
            continue
        if (path := (trait.origin, trait.keys)) not in by_path:
            with_path = having.get(Trait(*path, "present"), set()) | places
            kinds = {jobs[place].kind for place in with_path}
            if trait.origin == "worker":
                kinds = {job.kind for job in jobs}
            by_path[path] = set().union(*(known[trait.origin, kind] for kind in kinds))
            if trait.origin == "data" and not with_path & partial:  # The cut may have taken it.
                by_path[path] -= partial
        comparable = by_path[path] - partial if trait.relation == "present" else by_path[path]
        if 0 < len(among := places & comparable) < len(comparable):
            yield trait, _Split(among, comparable)
            if trait.relation == "present":
                yield trait._replace(relation="missing"), _Split(comparable - places, comparable)
    yield from _size_splits(jobs)


def _size_splits(jobs: Sequence[ComparedJob]) -> Iterator[tuple[Trait, _Split]]:
    """Sizes are split at powers of two, where the larger side is typically twice as large."""
    sizes = {place: job.payload.size for place, job in enumerate(jobs) if job.payload.size}
    bound, previous = _LEAST_LARGE_BYTES, None
    while len(large := {place for place, size in sizes.items() if size >= bound}) >= _LEAST_JOBS:
        kinds = {jobs[place].kind for place in large}
        known = {place for place in sizes if jobs[place].kind in kinds}
        if large != previous and (small := known - large):
            typical = [median_low(sizes[place] for place in side) for side in (small, large)]
            if typical[1] >= 2 * typical[0]:
                # The highest power of two that makes the same split says most.
                least = 1 << (min(sizes[place] for place in large).bit_length() - 1)
                yield Trait("size", (), "at_least", str(least)), _Split(large, known)
        bound, previous = 2 * bound, large


def _table(split: _Split, selected: set[int]) -> Table:
    having, known = len(split.having & selected), len(split.known & selected)
    return Table(having, known, len(split.having) - having, len(split.known) - known)


def _leads(table: Table) -> bool:
    """Whether the difference is large enough to be worth telling, if it is real."""
    if table.selected < _LEAST_JOBS or not table.others_total:
        return False
    return table.selected / table.selected_total - table.others / table.others_total >= _LEAST_LEAD


def _strongest(
    jobs: Sequence[ComparedJob],
    candidates: dict[Trait, _Split],
    comparisons: int,
    may_be_outage: bool,
) -> tuple[Trait, float] | None:
    """The best candidate whose p-value holds after Bonferroni's correction, and that value."""
    cells = [(job.stratum, job.is_selected) for job in jobs]
    ranked = []
    for trait, split in candidates.items():
        having, known = (Counter(map(cells.__getitem__, places)) for places in split)
        tables = [
            Table(having[at, True], known[at, True], having[at, False], known[at, False])
            for at in sorted({stratum for stratum, _ in having})
        ]
        if significance.odds_ratio(tables) >= _LEAST_ODDS_RATIO:
            # A name says more than the fields that go with it.
            rank = -1 if trait.origin == "name" else _PREFERRED.index(trait.relation)
            order = (rank, len(trait.keys), trait)
            ranked.append((-round(significance.z_score(tables), 6), order, trait, tables))
    for *_, trait, tables in sorted(ranked)[:_TESTS_PER_ROUND]:
        corrected = comparisons * significance.p_value(tables)
        if corrected > _FALSE_ALARMS:
            continue
        if not may_be_outage:
            return trait, corrected
        apart = [table for table in tables if table.selected_total < _LEAST_RUN]
        if _marks_the_runs(jobs, candidates[trait]) or (
            comparisons * significance.p_value(apart) <= _FALSE_ALARMS
        ):
            return trait, corrected
    return None


def _marks_the_runs(jobs: Sequence[ComparedJob], split: _Split) -> bool:
    """Whether the trait begins where the runs of selected jobs begin, and covers them.

    In an outage all jobs fail in a row, and the others are from before it. A batch number or a
    tenant's burst then differs between the sides, but it does not begin with the outage.
    """
    lengths = Counter(jobs[place].stratum for place in split.known if jobs[place].is_selected)
    runs = {jobs[p].stratum for p in split.having if lengths[jobs[p].stratum] >= _LEAST_RUN}
    in_runs = {place for place in split.known if jobs[place].stratum in runs}
    selected = {place for place in in_runs if jobs[place].is_selected}
    nearest = {place for place in in_runs if jobs[place].is_nearest}
    table = _table(_Split(split.having & (selected | nearest), selected | nearest), selected)
    return bool(runs) and (
        table.selected >= 0.9 * table.selected_total and table.others <= table.others_total / 3
    )


def _row(trait: Trait, table: Table, p_value: float, selection: str, missed: int) -> SuspectRow:
    selected, others = _percent(*table[:2]), _percent(*table[2:])
    return SuspectRow(
        field=trait.field,
        value=None if trait.relation in ("present", "missing") else storable(trait.value),
        selected=table.selected,
        selected_total=table.selected_total,
        others=table.others,
        others_total=table.others_total,
        relation=trait.relation,
        term=trait.term,
        summary=f"{trait.wording}: {selected} of {_NOUNS[selection]}, {others} of the rest",
        p_value=float(f"{p_value:.2g}"),
        payloads_missed=missed,
    )


def _percent(part: int, whole: int) -> str:
    """Only none is 0%, and only all is 100%."""
    return f"{min(max(round(100 * part / whole), int(part > 0)), 99 + (part == whole))}%"
