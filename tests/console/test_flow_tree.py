"""Whatever parents the finishes name, every job hangs from the root once."""

import random

import pytest

from collector.history.flows import Family, Outline, UnfinishedNode
from datasette_plugins.console.parts.flow_tree import Tree

ROOT = ("q", "0")


def tree_of(finishes):
    """From each finish's id and parent's id, oldest first."""
    flow = Outline(0)
    for seq, (id, parent) in enumerate(finishes, 1):
        family = flow.families.setdefault((parent and "q", parent), Family([], [], []))
        family.finishes.append((("q", id), seq))
    return Tree(ROOT, flow)


def jobs_from(tree, job):
    return [job, *(below for child in tree.below(job) for below in jobs_from(tree, child))]


@pytest.mark.parametrize("seed", range(60))
def test_any_parents_make_one_tree(seed):
    chance = random.Random(seed)
    ids = [str(n) for n in range(chance.randrange(2, 12))]
    finishes = [(chance.choice(ids), chance.choice([*ids, ""])) for _ in range(11)]
    parents = dict(finishes)
    latest = {id: seq for seq, (id, _) in enumerate(finishes, 1)}
    tree = tree_of(finishes)

    named = {"0", *latest, *(parents[id] for id in parents if id != "0")} - {""}
    assert sorted(id for _, id in jobs_from(tree, ROOT)) == sorted(named)
    for job in jobs_from(tree, ROOT):
        ends = [latest[id] for _, id in jobs_from(tree, job) if id in latest]
        assert tree.last_below[job] == max(ends)
        if job != ROOT:
            assert all(parents[id] == job[1] for _, id in tree.below(job))


def test_the_last_chain_leads_through_what_ended_last_at_each_level():
    parents = {"a1": "a", "b1": "b", "a": "0", "b2": "b", "b": "0", "0": ""}
    tree = tree_of(parents.items())
    assert [id for _, id in tree.last_chain()] == ["0", "b", "b2"]


@pytest.mark.parametrize(
    ("children", "blocker"),
    [
        ({"new": ("waiting", 9), "old": ("waiting", 2)}, "old"),
        ({"hangs": ("active", 3), "second": ("waiting", 2), "third": ("waiting", 2)}, "hangs"),
        ({"hangs": ("active", 3), "due": ("retrying", 2, 4)}, "hangs"),
        ({"runs": ("active", 3), "backs off": ("retrying", 2, 2**50)}, "backs off"),
        ({"runs": ("active", 3), "unworked": ("waiting", 2)}, "unworked"),
        ({"hangs": ("active", 3), "unworked": ("waiting", 9)}, "hangs"),
        ({"queued": ("waiting", 1), "again": ("retrying", 9)}, "again"),
        ({"dropped": ("removed", 1)}, "0"),
    ],
)
def test_an_open_flow_is_held_up_by_its_worst_child_and_never_by_a_completed_one(children, blocker):
    flow = Outline(0, {ROOT: Family([(("q", "done"), 1 << 20)], [], [])})
    flow.unfinished[ROOT] = UnfinishedNode(0, ("", ""), "waiting-children", 1)
    for id, state in children.items():
        flow.unfinished["other" if id == "unworked" else "q", id] = UnfinishedNode(0, ROOT, *state)
    assert Tree(ROOT, flow).blocking_chain()[-1][1] == blocker
