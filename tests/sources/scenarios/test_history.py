"""The API and the metrics, held against what real BullMQ workers saw.

One module, so that xdist makes the recording once.
"""

import itertools
import json
import re
from collections import Counter

import pytest

from tests.sources.scenarios.cases import (
    AUTO_REMOVED,
    OLD,
    OUTCOMES,
    SCENARIOS,
    each_recording,
    on,
    plays,
)
from tests.sources.scenarios.recording import ON_POSTGRES, queue_of

# Redis, Node and Python share one clock here, but each rounds it in its own way.
ROUNDING_MS = 1
# By `retryJobs()`, which on PostgreSQL sends no event and resets the count of attempts.
RETRIED_TOGETHER = ("retry_completed_by_hand", "retry_all_failed", "retry_with_stack_limit")
# What became of a job that `remove()` or `drain()` took, where each has an event or neither has.
REMOVED, DRAINED = {"polling": "vanished"}, {"slot": "removed"}


def legible(text):
    """Without NUL and halves of surrogate pairs, which may be replaced on the way."""
    return re.sub("[\0\ud800-\udfff\ufffd ]+", " ", text)


def still_in_redis(finish):
    stored = finish["hash"]
    same_time = stored.get("timestamp") == str(finish["created_at"])
    return same_time and json.loads(stored["data"]) == finish["data"]


def untouched_since(finish):
    return still_in_redis(finish) and finish["hash"].get("finishedOn") == str(finish["finished_at"])


def outcomes(job):
    return [run["outcome"] for run in job["runs"]]


def in_order(*times):
    return all(a <= b + ROUNDING_MS for a, b in itertools.pairwise(times))


def test_every_scenario_that_is_played_is_checked(recording, library):
    assert set(recording.reports[library]) == {name for name in SCENARIOS if plays(library, name)}


@each_recording
def test_nothing_but_finishes_is_stored_and_nothing_is_missed(recording, collector):
    history = recording.histories[collector]
    assert history.rows_after_stop == len(recording.finishes(collector))
    assert [gap for gap in history.gaps if not gap["queue"].startswith("obliterated@")] == []


# Without its hash, the events of such a job do not say which of its setbacks were attempts.
@on(*(scenario for scenario in SCENARIOS if scenario != "removed_after_setbacks"))
def test_each_finish_has_the_row_that_its_worker_would_write(case, scenario):
    for finish, job in case(scenario).pairs:
        assert legible(job["name"]) == legible(finish["name"])
        assert job["state"] == finish["state"]
        if "unknown" in outcomes(job):  # Such a run is not counted.
            assert not finish["hash"]
            assert 1 <= job["attempts"] <= finish["attempts"]
        else:
            assert job["attempts"] == finish["attempts"]
        assert job["source"] == "stream"
        assert job["scheduler_id"] == finish["scheduler_id"]
        assert in_order(finish["finished_at"], job["finished_at"], finish["seen_at"])
        if job["state"] == "Failed" and scenario != "odd_throws":
            assert legible(job["last_error"]) == legible(finish["error"])
        if job["state"] == "Completed" and scenario != "large_result":
            assert json.loads(job["result"]) == finish["result"]


@on(*SCENARIOS)
def test_a_job_still_in_redis_is_recorded_whole(case, scenario, collector, library):
    for finish, job in case(scenario).pairs:
        if still_in_redis(finish):
            assert job["payload"] in ("full", "cut")
            assert job["created_at"] == finish["created_at"]
            assert json.loads(job["opts"]) == json.loads(finish["hash"]["opts"])
        elif library == "slot":
            assert (job["payload"], job["created_at"]) == ("full", finish["created_at"])
        elif collector == "late":
            assert (job["payload"], job["data"]) == ("missed", "")
        if untouched_since(finish):
            assert job["finished_at"] == finish["finished_at"]
        if untouched_since(finish) and scenario != "broken_text":
            assert job["stacktrace"] == json.loads(finish["hash"].get("stacktrace", "[]"))


@on(*(scenario for scenario in SCENARIOS if scenario != "broken_text"))
def test_a_row_never_carries_another_payload(case, scenario):
    for finish, job in case(scenario).pairs:
        if job["payload"] == "missed":
            assert job["data"] == ""
        else:
            assert json.loads(job["data"]) == finish["data"]


@on(*OUTCOMES)
def test_runs_enclose_what_the_handler_saw(case, scenario, library):
    played = case(scenario)
    finish, job = next(pair for pair in played.pairs if pair[0] is played.finishes[-1])
    assert outcomes(job) == OUTCOMES[scenario]
    if library == "polling" and scenario in RETRIED_TOGETHER:  # No event says when that was.
        assert (job["runs"][0]["ready_at"], job["wait_ms"]) == (None, None)
        job = job | {"runs": [job["runs"][0] | {"ready_at": job["runs"][0]["started_at"]}]}
        job["wait_ms"] = 0
    for run, handled in zip(job["runs"], finish["runs"][-len(job["runs"]) :], strict=True):
        assert in_order(run["ready_at"], run["started_at"], handled["started_at"])
        # No event ends such a run there, so a scan may have dated its end.
        is_dated = library == "polling" and run["outcome"] == "waiting-children"
        assert in_order((run if is_dated else handled)["started_at"], run["ended_at"])
        assert in_order(run["ended_at"], finish["seen_at"])
    last, handled = job["runs"][-1], finish["runs"][-1]
    assert in_order(finish["processed_at"], last["started_at"])
    assert in_order(handled["ended_at"] - handled["started_at"], job["duration_ms"] + ROUNDING_MS)
    assert in_order(job["duration_ms"], finish["seen_at"] - finish["processed_at"] + ROUNDING_MS)
    assert job["wait_ms"] == max(0, last["started_at"] - last["ready_at"])


@on("retry", "backoff")
def test_a_recovered_job_keeps_its_error(case, scenario):
    job = case(scenario).job
    assert (job["state"], job["last_error"]) == ("Completed", "first try failed")
    assert ["first try failed" in stack for stack in job["stacktrace"]] == [True]


@on("success", "stall", "move_to_delayed", "rate_limit_error")
def test_a_second_run_is_no_error(case, scenario):
    job = case(scenario).job
    assert (job["last_error"], job["stacktrace"]) == ("", [])
    assert job["stalls"] == (1 if scenario == "stall" else 0)


@on("stall_limit")
def test_a_job_that_stalls_too_often_fails(case, scenario, library):
    job = case(scenario).job
    assert job["last_error"] == "job stalled more than allowable limit"
    assert job["stalls"] == 2
    assert outcomes(job) == ["stalled"] * (1 if library in OLD else 2) + ["failed"]


@on("delay")
def test_the_wait_after_a_delay_counts_from_the_due_time(case, scenario):
    played = case(scenario)
    [run] = played.job["runs"]
    due_at, added_by = played.report["due_at"], played.report["added_by"]
    assert in_order(due_at, run["ready_at"], max(due_at, added_by))
    assert played.job["wait_ms"] >= 290  # The scenario starts its worker 300 ms late.


@on("backoff", "move_to_delayed")
def test_a_pause_between_runs_is_not_waiting(case, scenario):
    played = case(scenario)
    first_run = played.finishes[0]["runs"][0]
    assert in_order(first_run["started_at"] + 200, played.job["runs"][1]["ready_at"])


@on("retry_failed_by_hand", *RETRIED_TOGETHER)
def test_a_manual_retry_is_a_second_row(case, scenario, library):
    first, second = case(scenario).jobs
    is_reset = library in ON_POSTGRES and scenario in RETRIED_TOGETHER
    assert (first["attempts"], second["attempts"]) == (1, 1 if is_reset else 2)
    for job, twin in ((first, second), (second, first)):
        here = [other for other in job["other_finishes"] if other["queue"] == job["queue"]]
        assert [other["record"] for other in here] == [twin["record"]]
    assert not any("try 2" in stack for stack in first["stacktrace"])


@on("reused_id")
def test_a_reused_id_inherits_no_error(case, scenario):
    for finish, job in case(scenario).pairs:
        assert job["last_error"] == finish["error"]
        assert all(finish["error"] and finish["error"] in stack for stack in job["stacktrace"])


@on(*AUTO_REMOVED)
def test_an_auto_removed_job_has_its_times(case, scenario, library, collector):
    played = case(scenario)
    assert not all(finish["hash"] for finish in played.finishes if finish["name"] != "marker")
    for finish, job in played.pairs:
        assert in_order(finish["created_at"], job["created_at"], finish["runs"][0]["started_at"])
        assert job["duration_ms"] is not None
    # On new versions the events of a retry are those of a rate limit. Only the hash tells.
    recovers = played.named("recovers")
    is_known = library in OLD or recovers["payload"] != "missed"
    assert is_known or collector == "late"
    assert outcomes(recovers) == ["retried" if is_known else "unknown", "completed"]


@pytest.mark.parametrize("collector", ["live"])
@on(*AUTO_REMOVED)
def test_a_live_collector_keeps_what_auto_removal_deletes(case, scenario):
    played = case(scenario)
    assert {played.named(name)["payload"] for name in ("succeeds", "fails", "recovers")} == {"full"}
    assert played.named("recovers")["last_error"] == "first try failed"


@pytest.mark.parametrize("collector", ["live"])
@on("removed_after_setbacks")
def test_a_live_collector_counts_attempts_as_bullmq_did(case, scenario):
    played = case(scenario)
    job = played.named("job")
    assert job["attempts"] == played.finishes[-1]["attempts"]
    assert (job["stalls"], job["last_error"]) == (1, "first try failed")
    assert outcomes(job) == ["retried", "delayed", "stalled", "completed"]


@on("retry", "backoff", "exhausted", "rate_limit_then_throws", "failure", "retry_all_failed")
def test_each_throw_is_an_attempt_with_its_own_error(case, scenario, library):
    played = case(scenario)
    stacks = json.loads(played.finishes[-1]["hash"]["stacktrace"])
    attempts = played.rows("failed_attempts")
    if library in ON_POSTGRES and scenario in RETRIED_TOGETHER:  # That has deleted its stack too.
        first = attempts.pop(0)
        assert first["error"] == "try 1 failed" and "try 2" not in (first["stack"] or "")
        assert library == "polling" or "try 1" in first["stack"]
    assert len(attempts) == len(stacks) > 0
    for attempt, stack in zip(attempts, stacks, strict=True):
        assert attempt["error"]
        assert attempt["error"] in stack
        assert attempt["stack"] == stack
        assert in_order(attempt["started_at"], attempt["ended_at"])


@on("success", "move_to_delayed", "rate_limit_error", "move_to_waiting_children", "move_to_wait")
def test_putting_a_job_back_is_no_failure(case, scenario):
    played = case(scenario)
    assert played.rows("failed_attempts") == []
    assert {row["errored"] for row in played.rows("job_records")} == {0}


@on("move_to_wait")
def test_a_job_that_only_moved_itself_to_wait_took_one_attempt(case, scenario):
    assert case(scenario).job["attempts"] == 1


@on("stall")
def test_a_stall_is_a_failed_attempt_without_an_error(case, scenario):
    [attempt] = case(scenario).rows("failed_attempts")
    assert (attempt["attempt"], attempt["outcome"], attempt["error"]) == (1, "stalled", "")


@on("logs")
def test_a_failure_keeps_its_logs_and_progress(case, scenario):
    [row] = case(scenario).rows("job_records")
    assert json.loads(row["logs"]) == ["calling https://bot:[redacted]@example.com"]
    assert json.loads(row["progress"]) == {"done": 50}


@on("other_events")
def test_a_removed_job_leaves_a_record_and_a_clean_one_no_logs(case, scenario, library):
    played = case(scenario)
    [removed] = played.rows("unfinished_jobs")
    assert removed["name"] == "removed before it ran"
    assert removed["status"] == REMOVED.get(library, "removed")
    assert [(row["logs"], row["progress"]) for row in played.rows("job_records")] == [(None, None)]


@on("duplicate_id", "deduplication", "deduplication_replaces")
def test_a_refused_job_names_the_one_that_was_kept(case, scenario):
    played = case(scenario)
    [row] = played.rows("unfinished_jobs")
    assert (row["status"], row["kept_id"], row["count"]) == ("deduplicated", played.job["id"], 1)
    assert row["deduplication_id"] == ("" if scenario == "duplicate_id" else "once")


@on("drained")
def test_a_job_whose_id_is_added_again_has_vanished(case, scenario, library):
    [row] = case(scenario).rows("unfinished_jobs")
    assert (row["name"], row["status"]) == ("drained", DRAINED.get(library, "vanished"))
    assert row["data"] in (None, '{"n":1}')


@on("retry_failed_by_hand", "retry_all_failed")
def test_a_failure_is_resolved_only_by_a_retry_that_completes(case, scenario):
    first, second = case(scenario).rows("job_records")
    completed_at = second["finished_at"] if second["state"] == "Completed" else None
    assert (first["resolved_at"], second["resolved_at"]) == (completed_at, None)


@each_recording
def test_no_finished_job_is_left_among_the_unfinished(recording, collector, library):
    rows = recording.histories[collector].tables["unfinished_jobs"]
    scenarios = {(row["queue"].partition("@")[0], row["status"]) for row in rows}
    assert scenarios == {
        ("parent_keeps_waiting", "waiting-children"),
        ("other_events", REMOVED.get(library, "removed")),
        ("drained", DRAINED.get(library, "vanished")),
        *(
            (name, "deduplicated")
            for name in SCENARIOS
            if "duplicat" in name and "last" not in name
        ),
    }


@on("large_result")
def test_a_large_result_is_cut_to_valid_json(case, scenario):
    result = case(scenario).job["result"]
    assert len(result.encode()) <= 256 * 1024
    assert "xxxx" in json.dumps(json.loads(result))


@on("named_worker")
def test_the_worker_is_named_where_bullmq_records_it(case, scenario, library):
    assert case(scenario).job["worker"] == ("" if library == "4" else "worker-7")


@on("scheduler")
def test_scheduled_jobs_share_their_scheduler_id(case, scenario, library):
    [scheduler_id] = {job["scheduler_id"] for job in case(scenario).jobs}
    assert scheduler_id if library in OLD else scheduler_id == "reports:eu"


@on("odd_throws")
def test_a_throw_without_a_message_is_stored_as_bullmq_stores_it(case, scenario):
    for finish, job in case(scenario).pairs:
        assert job["last_error"] == finish["hash"].get("failedReason", "")


@on("broken_text")
def test_text_that_is_not_unicode_stays_legible(case, scenario):
    for finish, job in case(scenario).pairs:
        assert legible(json.loads(job["data"])["text"]) == legible(finish["data"]["text"])


@on("flow")
def test_a_flow_is_traced_across_queues_and_prefixes(case, scenario, library):
    root, branch, twig, leaf = map(case(scenario).named, ("root", "branch", "twig", "leaf"))
    assert leaf["queue"].startswith("flow@" if library in ON_POSTGRES else "shop:{eu}:")
    assert {job["trace_id"] for job in (root, branch, twig, leaf)} == {root["id"]}
    assert [job["execution_depth"] for job in (root, branch, twig, leaf)] == [0, 1, 1, 2]
    assert root["parent"] is None
    for child, parent in ((branch, root), (twig, root), (leaf, branch)):
        assert child["parent"] == {"queue": parent["queue"], "id": parent["id"]}
    # Waiting for children is not waiting in the queue.
    assert in_order(branch["finished_at"], root["runs"][0]["ready_at"])


@on("colon_in_queue_name", "move_to_waiting_children", "fail_parent", "ignore_failed_child")
def test_a_child_names_its_parent(case, scenario):
    played = case(scenario)
    child = played.named("child")
    [parent] = (job for job in played.jobs if job is not child)
    assert child["parent"] == {"queue": parent["queue"], "id": parent["id"]}
    assert (child["trace_id"], child["execution_depth"]) == (parent["id"], 1)
    assert (parent["trace_id"], parent["execution_depth"]) == (parent["id"], 0)


@on("fail_parent")
def test_a_parent_fails_with_its_child(case, scenario, library):
    played = case(scenario)
    parent, child = played.named("parent"), played.named("child")
    prefix = "" if library in ON_POSTGRES else "bull:"
    assert parent["last_error"] == f"child {prefix}{child['queue']}:{child['id']} failed"
    if library in OLD:  # It never ran.
        assert (parent["runs"], parent["duration_ms"], parent["wait_ms"]) == ([], None, None)


@on("fail_parent_after_step")
def test_a_step_does_not_fail_with_the_child_that_it_waits_for(case, scenario, library):
    then = [] if library in OLD else ["failed"]
    assert outcomes(case(scenario).named("parent")) == ["waiting-children", *then]


@on("ignore_failed_child", "forget_failed_child", "continue_after_failed_child")
def test_a_parent_that_ignores_a_failure_has_no_error(case, scenario):
    assert case(scenario).named("parent")["last_error"] == ""


@on("trace_keys")
def test_a_trace_key_comes_from_the_nearest_ancestor_that_has_one(case, scenario):
    assert {
        job["name"]: (job["trace_id"], job["execution_depth"]) for job in case(scenario).jobs
    } == {
        "req-root": ("req-root", 0),
        "plain": ("req-root", 1),
        "under plain": ("req-root", 2),
        "req-branch": ("req-branch", 1),
        "under branch": ("req-branch", 2),
    }


@on("removed_parent")
def test_a_removed_parent_stays_named(case, scenario, collector):
    root, branch, leaf = map(case(scenario).named, ("root", "branch", "leaf"))
    assert leaf["parent"] == {"queue": branch["queue"], "id": branch["id"]}
    if collector == "live":
        assert [job["execution_depth"] for job in (root, branch, leaf)] == [0, 1, 2]
        assert {job["trace_id"] for job in (root, branch, leaf)} == {root["id"]}


def series(history, name, *labels):
    """The values of a metric that are not zero, by these labels."""
    totals = Counter()
    for sample in history.samples:
        if sample.name == name:
            totals[tuple(legible(sample.labels[label]) for label in labels)] += sample.value
    return +totals


@pytest.mark.parametrize(
    "metric", ["bullmq_jobs_finished_total", "bullmq_job_completion_duration_seconds_count"]
)
@each_recording
def test_the_counters_are_exact(recording, metric):
    expected = Counter(
        (legible(queue_of(finish)), legible(finish["name"]), finish["state"].lower())
        for finish in recording.finishes("live")
        if finish["processed_at"] or metric.endswith("_total")
    )
    counted = series(recording.histories["live"], metric, "queue", "name", "result")
    # An obliterated queue's series may be removed before it comes back.
    differences = (expected - counted) + (counted - expected)
    assert [key for key in differences if not key[0].startswith("obliterated@")] == []


def test_stalls_are_counted(recording, library):
    stalls = series(recording.histories["live"], "bullmq_jobs_stalled_total", "queue")
    player = "postgres" if library in ON_POSTGRES else library
    assert stalls[f"stall@{player}",] == 1
    assert stalls[f"retry@{player}",] == 0


@each_recording
def test_finishes_from_before_a_first_start_are_not_counted(recording):
    assert series(recording.histories["late"], "bullmq_jobs_finished_total", "queue") == {}
