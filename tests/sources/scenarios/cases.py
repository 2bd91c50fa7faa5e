"""Which BullMQ plays which scenario, and how the runs of its last finish must read."""

import pytest

from tests.sources.scenarios import python_scenarios
from tests.sources.scenarios.recording import LIBRARIES, ON_POSTGRES

OLD = ("4", "5.12")

_COMPLETES = """
    success no_result large_result named_worker priority fast_producer_clock delay promoted limiter
    duplicate_id deduplication other_events cleaned reused_id obliterated scheduler flow trace_keys
    removed_parent ignore_failed_child odd_queue_names colon_in_queue_name odd_ids odd_payloads
    retry_failed_by_hand retry_completed_by_hand drained forget_failed_child
    continue_after_failed_child deduplication_replaces deduplication_keeps_last
"""
_FAILS = """
    failure unrecoverable retry_all_failed retry_with_stack_limit parent_keeps_waiting broken_text
    odd_throws logs
"""

OUTCOMES = {
    **{scenario: ["completed"] for scenario in _COMPLETES.split()},
    **{scenario: ["failed"] for scenario in _FAILS.split()},
    "retry": ["retried", "completed"],
    "backoff": ["retried", "completed"],
    "exhausted": ["retried", "retried", "failed"],
    "stack_limit": ["retried", "retried", "failed"],
    "move_to_delayed": ["delayed", "completed"],
    "rate_limit_error": ["delayed", "completed"],
    "move_to_waiting_children": ["waiting-children", "completed"],
    "rate_limit_then_throws": ["delayed", "retried", "retried", "failed"],
    "stall": ["stalled", "completed"],
}
AUTO_REMOVED = ("removed_by_job", "removed_by_worker", "removed_by_count")
_VARY_BY_VERSION = ("stall_limit", "fail_parent", "fail_parent_after_step")
SCENARIOS = (*OUTCOMES, *AUTO_REMOVED, "removed_after_setbacks", "move_to_wait", *_VARY_BY_VERSION)

_ONLY_NEW = (
    "move_to_wait",
    "deduplication",
    "deduplication_replaces",
    "deduplication_keeps_last",
    "continue_after_failed_child",
)
_LACKS = {"4": (*_ONLY_NEW, "ignore_failed_child"), "5.12": _ONLY_NEW}
_LACKS |= dict.fromkeys(ON_POSTGRES, ("colon_in_queue_name", "broken_text"))


def plays(library, scenario):
    if library == "python":
        return scenario in python_scenarios.SCENARIOS
    return scenario not in _LACKS.get(library, ())


each_recording = pytest.mark.parametrize("library", ["6", *ON_POSTGRES])


def on(*scenarios):
    """Run a test for these scenarios, on each library that plays them."""
    pairs = [(each, library) for each in scenarios for library in LIBRARIES if plays(library, each)]
    return pytest.mark.parametrize(("scenario", "library"), pairs)
