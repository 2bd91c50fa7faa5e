"""The scenarios of tests/node/scenarios.js that Python's bullmq can play, reported alike."""

import asyncio
import copy
import time

import httpx
from bullmq import (
    DelayedError,
    FlowProducer,
    Queue,
    UnrecoverableError,
    WaitingChildrenError,
    Worker,
)

from tests.support import wait_for

_MARKER = "marker"
_OTHER_PREFIX = "shop:{eu}"


def _now():
    return round(time.time() * 1000)


async def _until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.005)


class _Stage:
    def __init__(self, name, redis_server, live_url):
        self.name = f"{name}@python"
        self.redis = redis_server.client
        self.options = {"connection": f"{redis_server.url}?socket_timeout=60"}
        self.live_url = live_url
        self.queue = Queue(self.name, self.options)
        self.flows = FlowProducer(self.options)
        self.workers, self.finishes, self.runs, self.notes = [], [], [], {}

    async def add(self, name, data=None, **opts):
        return await self.queue.add(name, {"of": self.name} if data is None else data, opts)

    def node(self, name, *children, on="", **rest):
        node = {"name": name, "queueName": self.name + on, "data": {"step": name}}
        return node | {"children": children} | rest

    def work(self, handler=None, *, on="", **options):
        async def recorded(job, token):
            run = {"key": _key(job), "started_at": _now()}
            self.runs.append(run)
            try:
                if handler and job.name != _MARKER:
                    return await handler(job, len(self._runs_of(run["key"])), self)
                return "done"
            finally:
                run["ended_at"] = _now()

        worker = Worker(self.name + on, recorded, self.options | options)
        worker.on("completed", lambda job, result: self._saw("Completed", job, result))
        worker.on("failed", lambda job, error: job.finishedOn and self._saw("Failed", job, None))
        self.workers.append(worker)

    def _runs_of(self, key):
        return [run for run in self.runs if run["key"] == key]

    def _saw(self, state, job, result):
        stored = self.redis.hget(_key(job), "finishedOn")  # This worker does not keep it.
        finish = {
            "key": _key(job),
            "queue": job.queue.name,
            "id": job.id,
            "name": job.name,
            "data": copy.deepcopy(job.data),
            "state": state,
            "attempts": job.attemptsMade,
            "error": job.failedReason or "",
            "result": result,
            "parent": job.parent,
            "scheduler_id": job.repeatJobKey or "",
            "created_at": job.timestamp,
            "processed_at": job.processedOn,
            "finished_at": int(stored or job.processedOn),
            "seen_at": _now(),
        }
        self.finishes.append(finish)

    async def finished(self, count):
        await _until(lambda: sum(each["name"] != _MARKER for each in self.finishes) >= count)

    async def collector_has_caught_up(self):
        marker = await self.add(_MARKER)
        with httpx.Client(params={"queue": self.name}, trust_env=False, timeout=60) as http:
            url = f"{self.live_url}/v1/jobs/{marker.id}"
            await asyncio.to_thread(wait_for, lambda: http.get(url).is_success)
        self.notes["caught_up"] = True

    async def report(self):
        await asyncio.gather(*(each.close() for each in (*self.workers, self.queue, self.flows)))
        for finish in self.finishes:
            finish.update(hash=self.redis.hgetall(finish["key"]), runs=self._runs_of(finish["key"]))
        return self.notes | {"finishes": self.finishes}


def _key(job):
    return f"{job.queueQualifiedName}:{job.id}"


async def _succeed(job, run, stage):
    return {"charged": 12.5, "receipt": "Crème"}


async def _fail(job, run, stage):
    raise ValueError(f"try {run} failed")


async def _fail_once(job, run, stage):
    if run == 1:
        raise ValueError("first try failed")
    return "done"


async def _give_up(job, run, stage):
    raise UnrecoverableError("never again")


async def _postpone_once(job, run, stage):
    if run == 1:
        await job.moveToDelayed(_now() + 200, job.token)
        raise DelayedError


async def _stall_once(job, run, stage):
    if run == 1:
        await _stall(job, run, stage)


async def _stall(job, run, stage):
    stage.redis.delete(f"{_key(job)}:lock")
    raise DelayedError


async def _spawn_child(job, run, stage):
    if job.name == "parent" and run == 1:
        await stage.add("child", parent={"id": job.id, "queue": job.queueQualifiedName})
        await job.moveToWaitingChildren(job.token, {})
        raise WaitingChildrenError


def _single(handler=None, *, worker=None, **opts):
    async def scenario(stage):
        await stage.add("job", **opts)
        stage.work(handler, **worker or {})
        await stage.finished(1)

    return scenario


def _by_hand(handler, state):
    async def scenario(stage):
        await _single(handler)(stage)
        await stage.queue.retryJobs({"state": state})
        await stage.finished(2)

    return scenario


def _auto_removed(opts, worker):
    async def handler(job, run, stage):
        if job.name == "recovers":
            await _fail_once(job, run, stage)
        await _until(lambda: stage.notes.get("caught_up"))
        if job.name == "fails":
            raise ValueError("card declined")

    async def scenario(stage):
        for number, name in enumerate(("succeeds", "fails", "recovers")):
            attempts = 2 if name == "recovers" else 1
            await stage.add(name, {"customer": f"cus_{number}"}, attempts=attempts, **opts)
        stage.work(handler, concurrency=4, **worker)
        await _until(lambda: len(stage.runs) == 4)
        await stage.collector_has_caught_up()
        await stage.finished(3)

    return scenario


def _child_fails(finishes, **opts):
    async def handler(job, run, stage):
        if job.name == "child":
            raise ValueError("child broke")

    async def scenario(stage):
        await stage.flows.add(stage.node("parent", stage.node("child", opts=opts)))
        stage.work(handler)
        await stage.finished(finishes)

    return scenario


def _added_twice(**opts):
    async def scenario(stage):
        for number in (1, 2):
            await stage.add("job", {"n": number}, **opts)
        stage.work()
        await stage.finished(1)

    return scenario


async def _delay(stage):
    job = await stage.add("job", delay=500)
    stage.notes.update(due_at=job.timestamp + 500, added_by=_now())
    await asyncio.sleep(0.8)
    stage.work()
    await stage.finished(1)


async def _move_to_waiting_children(stage):
    await stage.add("parent")
    stage.work(_spawn_child)
    await stage.finished(2)


async def _scheduler(stage):
    repeat = {"every": 200, "limit": 2}
    await stage.queue.upsertJobScheduler("reports:eu", repeat, "tick", {"report": "sales"})
    stage.work()
    await stage.finished(2)


async def _flow(stage):
    leaf = stage.node("leaf", on="-far", prefix=_OTHER_PREFIX)
    branch = stage.node("branch", leaf, on="-near")
    await stage.flows.add(stage.node("root", branch, stage.node("twig")))
    stage.work()
    stage.work(on="-near")
    stage.work(on="-far", prefix=_OTHER_PREFIX)
    await stage.finished(4)


async def _colon_in_queue_name(stage):
    await stage.flows.add(stage.node("root", stage.node("child", on=":eu"), on=":eu"))
    stage.work(on=":eu")
    await stage.finished(2)


async def _odd_payloads(stage):
    payloads = ("text", 0, [1, [2]], {"beyond_64_bits": 2**70 + 1, "escaped": "Crème 注文 🎁"})
    for data in payloads:
        await stage.add("job", data)
    stage.work()
    await stage.finished(len(payloads))


_REMOVE = {"removeOnComplete": True, "removeOnFail": True}
_QUICK_STALLS = {"stalledInterval": 100}

SCENARIOS = {
    "success": _single(_succeed, jobId="order-1"),
    "retry": _single(_fail_once, attempts=3),
    "backoff": _single(_fail_once, attempts=3, backoff=200),
    "failure": _single(_fail),
    "exhausted": _single(_fail, attempts=3),
    "unrecoverable": _single(_give_up, attempts=3),
    "priority": _single(priority=5),
    "retry_failed_by_hand": _by_hand(_fail_once, "failed"),
    "retry_completed_by_hand": _by_hand(_succeed, "completed"),
    "delay": _delay,
    "move_to_delayed": _single(_postpone_once),
    "move_to_waiting_children": _move_to_waiting_children,
    "stall": _single(_stall_once, worker=_QUICK_STALLS),
    "stall_limit": _single(_stall, worker=_QUICK_STALLS),
    "duplicate_id": _added_twice(jobId="same"),
    "deduplication": _added_twice(deduplication={"id": "once"}),
    "removed_by_job": _auto_removed(_REMOVE, {}),
    "removed_by_worker": _auto_removed({}, _REMOVE),
    "scheduler": _scheduler,
    "flow": _flow,
    "fail_parent": _child_fails(2, failParentOnFailure=True),
    "ignore_failed_child": _child_fails(2, ignoreDependencyOnFailure=True),
    "parent_keeps_waiting": _child_fails(1),
    "colon_in_queue_name": _colon_in_queue_name,
    "odd_payloads": _odd_payloads,
}


async def play(redis_server, live_url):
    async def play_one(name):
        stage = _Stage(name, redis_server, live_url)
        await SCENARIOS[name](stage)
        return name, await stage.report()

    return dict(await asyncio.gather(*map(play_one, SCENARIOS)))
