// Everything that BullMQ can do to a job, one scenario each. tests/sources/scenarios/ checks the history.

const { sleep, until } = require("./traffic");

const STALLS_BY_HAND = { skipStalledCheck: true };
const OTHER_PREFIX = "shop:{eu}";

const fail = (message) => {
  throw new Error(message);
};
const failOnce = (job, run) => (run === 1 ? fail("first try failed") : "done");

// The commonest shape: one job, one worker, one finish.
const single = (handler, opts, workerOptions) => async (s) => {
  await s.add("job", undefined, opts);
  s.work((...args) => handler(...args, s), workerOptions);
  await s.finished(1);
};

const failsTwice = (opts) => async (s) => {
  await single((job, run) => fail(`try ${run} failed`), opts)(s);
  await s.queue.retryJobs();
  await s.finished(2);
};

// The jobs exist while the live collector catches up, and are gone the moment they finish.
const autoRemoved = (opts, workerOptions) => async (s) => {
  await s.add("succeeds", { customer: "cus_1" }, opts);
  await s.add("fails", { customer: "cus_2" }, opts);
  await s.add("recovers", { customer: "cus_3" }, { ...opts, attempts: 2 });
  let caughtUp;
  const handler = async (job, run) => {
    if (job.name === "recovers" && run === 1) fail("first try failed");
    await until(() => caughtUp);
    // In PostgreSQL, jobs that finish at the same moment do not remove each other.
    if (job.name === "recovers") await s.finished(2);
    return job.name === "fails" ? fail("card declined") : { for: job.data.customer };
  };
  s.work(handler, { concurrency: 4, ...workerOptions });
  await until(() => s.runs.length === 4);
  await s.collectorHasCaughtUp();
  caughtUp = true;
  await s.finished(3);
};

const childFails = (opts) => async (s) => {
  const { job } = await s.traffic.addFlow(s.node("parent", {}, s.node("child", { opts })));
  s.work((each) => (each.name === "child" ? fail("child broke") : "done"));
  await s.finished(1);
  return job;
};

const parentGoesOn = (opts) => async (s) => {
  await childFails(opts)(s);
  await s.finished(2);
};

// An old BullMQ fails the parent inside Redis, where no worker sees it.
async function parentFails(s, parent) {
  await s.finished(1);
  if (!s.isNew) s.traffic.saw("Failed", await s.queue.getJob(parent.id));
  await s.finished(2);
}

const jobs = {
  success: single(() => ({ charged: 12.5, receipt: "Crème" }), { jobId: "order-1" }),
  no_result: single(() => undefined),
  large_result: single(() => "x".repeat(2_000_000)),
  named_worker: single(() => "done", {}, { name: "worker-7" }),
  retry: single(failOnce, { attempts: 3 }),
  backoff: single(failOnce, { attempts: 3, backoff: 200 }),
  failure: single(() => fail("no luck")),
  exhausted: single((job, run) => fail(`try ${run} failed`), { attempts: 3 }),
  stack_limit: single((job, run) => fail(`try ${run} failed`), { attempts: 3, stackTraceLimit: 1 }),
  priority: single(() => "done", { priority: 5 }),
  fast_producer_clock: (s) => single(() => "done", { timestamp: Date.now() + 60_000 })(s),

  unrecoverable: single(
    (job, run, token, s) => {
      throw new s.lib.UnrecoverableError("never again");
    },
    { attempts: 3 },
  ),

  async retry_failed_by_hand(s) {
    await single(failOnce)(s);
    await (await s.queue.getJob("1")).retry();
    await s.finished(2);
  },

  async retry_completed_by_hand(s) {
    await single((job, run) => `result ${run}`)(s);
    await s.queue.retryJobs({ state: "completed" });
    await s.finished(2);
  },

  retry_all_failed: failsTwice({}),
  retry_with_stack_limit: failsTwice({ stackTraceLimit: 1 }),

  // No worker is there when it falls due, so its wait begins well before its promotion.
  async delay(s) {
    const job = await s.add("job", undefined, { delay: 500 });
    Object.assign(s.notes, { due_at: job.timestamp + 500, added_by: Date.now() });
    await sleep(800);
    s.work();
    await s.finished(1);
  },

  async promoted(s) {
    const job = await s.add("job", undefined, { delay: 3_600_000 });
    await job.promote();
    s.work();
    await s.finished(1);
  },

  async limiter(s) {
    for (const n of [1, 2]) await s.add("job", { n });
    s.work(undefined, { limiter: { max: 1, duration: 200 } });
    await s.finished(2);
  },

  // The limit is lifted by hand: BullMQ 4 loses the job if a short one runs out too soon.
  async rate_limit_error(s) {
    await s.add("job");
    const limited = async () => {
      await (s.isNew ? s.queue : worker).rateLimit(60_000);
      throw s.lib.Worker.RateLimitError();
    };
    const worker = s.work(limited, { limiter: { max: 100, duration: 60_000 } });
    await until(async () => s.runs[0]?.ended_at && (await s.queue.getWaitingCount()));
    await worker.close(true); // Unforced, it may sit out the limit first.
    await s.database.liftLimit(s.queue);
    s.work();
    await s.finished(1);
  },

  move_to_delayed: single(async (job, run, token, s) => {
    if (run > 1) return "done";
    await job.moveToDelayed(Date.now() + 200, token);
    throw new s.lib.DelayedError();
  }),

  async move_to_waiting_children(s) {
    await s.add("parent");
    s.work(async (job, run, token) => {
      if (job.name === "child" || run > 1) return "done";
      await s.add("child", undefined, { parent: { id: job.id, queue: job.queueQualifiedName } });
      await job.moveToWaitingChildren(token);
      throw new s.lib.WaitingChildrenError();
    });
    await s.finished(2);
  },

  stall: single(
    async (job, run, token, s) => {
      if (run > 1) return "done";
      await s.stall(job);
      throw null;
    },
    {},
    STALLS_BY_HAND,
  ),

  stall_limit: single(
    async (job, run, token, s) => {
      await s.stall(job);
      throw new s.lib.DelayedError();
    },
    {},
    STALLS_BY_HAND,
  ),

  async duplicate_id(s) {
    await s.add("first", { n: 1 }, { jobId: "same" });
    await s.add("second", { n: 2 }, { jobId: "same" });
    s.work();
    await s.finished(1);
  },

  async other_events(s) {
    await s.queue.pause();
    await (await s.add("removed before it ran")).remove();
    await s.add("job", { step: "before" });
    await s.queue.resume();
    s.work(async (job) => {
      await job.updateProgress({ done: 50 });
      await job.log("halfway");
      await job.updateData({ step: "after" });
    });
    await s.finished(1);
  },

  // Draining has no event, so the first job's id comes back unannounced.
  async drained(s) {
    await s.add("drained", { n: 1 }, { jobId: "same" });
    await s.queue.drain();
    await s.add("job", { n: 2 }, { jobId: "same" });
    s.work();
    await s.finished(1);
  },

  async cleaned(s) {
    await single(() => "done")(s);
    await s.collectorHasCaughtUp();
    await s.queue.clean(0, 1, "completed");
  },

  removed_by_job: autoRemoved({ removeOnComplete: true, removeOnFail: true }),
  removed_by_worker: autoRemoved({}, { removeOnComplete: { count: 0 }, removeOnFail: { count: 0 } }),
  removed_by_count: autoRemoved({ removeOnComplete: 1, removeOnFail: 1 }),

  // Each kind of setback in one job, of which only the error is an attempt.
  async removed_after_setbacks(s) {
    await s.add("job", undefined, { attempts: 5, removeOnComplete: true });
    const handler = async (job, run, token) => {
      if (run === 1) fail("first try failed");
      if (run === 4) return s.collectorHasCaughtUp();
      await (run === 2 ? job.moveToDelayed(Date.now() + 50, token) : s.stall(job));
      throw new s.lib.DelayedError();
    };
    s.work(handler, { concurrency: 2, ...STALLS_BY_HAND });
    await s.finished(1);
  },

  // Only the backoff option tells the rate limit from the throws that follow it.
  async rate_limit_then_throws(s) {
    // BullMQ 4 counts the rate limit as an attempt.
    await s.add("job", undefined, { attempts: s.version === "4" ? 4 : 3, backoff: 100 });
    const limited = async () => {
      await (s.isNew ? s.queue : worker).rateLimit(60_000);
      throw s.lib.Worker.RateLimitError();
    };
    const worker = s.work(limited, { limiter: { max: 100, duration: 60_000 } });
    await until(async () => s.runs[0]?.ended_at && (await s.queue.getWaitingCount()));
    await worker.close(true);
    await s.database.liftLimit(s.queue);
    s.work((job, run) => fail(`try ${run - 1} failed`));
    await s.finished(1);
  },

  logs: single(async (job) => {
    await job.log("calling https://bot:hunter22@example.com");
    await job.updateProgress({ done: 50 });
    fail("no answer");
  }),

  async reused_id(s) {
    s.work((job) => (job.data.use % 3 ? job.data.use : fail(`use ${job.data.use} failed`)));
    for (let use = 1; use <= 20; use++) {
      const removed = use < 20;
      const opts = { jobId: "same", removeOnComplete: removed, removeOnFail: removed };
      await s.add("job", { use }, opts);
      await s.finished(use);
    }
  },

  async obliterated(s) {
    await s.add("before", { life: 1 });
    const worker = s.work();
    await s.finished(1);
    await s.collectorHasCaughtUp();
    await worker.close();
    await s.queue.obliterate();
    s.notes.erased = s.traffic.finishes.length;
    await s.add("after", { life: 2 });
    s.work();
    await s.finished(2);
  },

  async scheduler(s) {
    const repeat = { every: 200, limit: 2 };
    const data = { report: "sales" };
    if (s.isNew) await s.queue.upsertJobScheduler("reports:eu", repeat, { name: "tick", data });
    else await s.add("tick", data, { repeat });
    s.work();
    await s.finished(2);
  },
};

const flows = {
  async flow(s) {
    const leaf = s.node("leaf", { on: "-far", prefix: OTHER_PREFIX });
    const branch = s.node("branch", { on: "-near" }, leaf);
    await s.traffic.addFlow(s.node("root", {}, branch, s.node("twig")));
    s.work();
    s.work(undefined, { queue: `${s.name}-near` });
    s.work(undefined, { queue: `${s.name}-far`, prefix: OTHER_PREFIX });
    await s.finished(4);
  },

  async trace_keys(s) {
    const traced = (name, ...children) => s.node(name, { data: { requestId: name } }, ...children);
    const own = traced("req-branch", s.node("under branch"));
    await s.traffic.addFlow(traced("req-root", own, s.node("plain", {}, s.node("under plain"))));
    s.work();
    await s.finished(5);
  },

  async removed_parent(s) {
    const branch = s.node("branch", { opts: { removeOnComplete: true } }, s.node("leaf"));
    await s.traffic.addFlow(s.node("root", {}, branch));
    s.work((job) => (job.name === "branch" ? s.collectorHasCaughtUp() : "done"), { concurrency: 2 });
    await s.finished(3);
  },

  async fail_parent(s) {
    await parentFails(s, await childFails({ failParentOnFailure: true })(s));
  },

  // The parent has run a step before, and an old BullMQ has no event for that step's end.
  async fail_parent_after_step(s) {
    const parent = await s.add("parent");
    s.work(async (job, run, token) => {
      if (job.name === "child") fail("child broke");
      const link = { id: job.id, queue: job.queueQualifiedName };
      await s.add("child", undefined, { parent: link, failParentOnFailure: true });
      await job.moveToWaitingChildren(token);
      throw new s.lib.WaitingChildrenError();
    });
    await parentFails(s, parent);
  },

  parent_keeps_waiting: childFails({}),
  forget_failed_child: parentGoesOn({ removeDependencyOnFailure: true }),
};

const oddities = {
  async odd_queue_names(s) {
    const queues = [" é 注文", "{tag}.dot", "*?[x]\\", "a,b"].map((odd) => s.name + odd);
    for (const queue of queues) {
      await s.traffic.queue(queue).add("job", { queue });
      s.work(undefined, { queue });
    }
    await s.finished(queues.length);
  },

  // Only a FlowProducer takes the colon on every version; the worker reaches the same keys.
  async colon_in_queue_name(s) {
    await s.traffic.addFlow(s.node("root", { on: ":eu" }, s.node("child", { on: ":eu" })));
    s.work(undefined, { queue: "eu", prefix: `bull:${s.name}` });
    await s.finished(2);
  },

  async odd_ids(s) {
    const ids = ["x:y:events", "a/b?c#d%41 e", "注文-é"];
    for (const jobId of ids) await s.add("job", { jobId }, { jobId });
    s.work();
    await s.finished(ids.length);
  },

  async odd_payloads(s) {
    const payloads = ["text", 0, false, [1, [2]], undefined, { "": "a\nb \"c\" 🎁", n: 1e21 }];
    for (const data of payloads) await s.queue.add("<b>job</b> \"é\"", data);
    s.work((job) => job.data);
    await s.finished(payloads.length);
  },

  async broken_text(s) {
    for (const text of ["nul \0 inside", "half \ud800 pair"]) await s.add(text, { text });
    s.work((job) => fail(job.data.text));
    await s.finished(2);
  },

  async odd_throws(s) {
    const thrown = { text: "text", number: 7, object: { code: 7 }, empty: new Error("") };
    for (const name of Object.keys(thrown)) await s.add(name);
    s.work((job) => Promise.reject(thrown[job.name]));
    await s.finished(4);
  },
};

const since5 = {
  ignore_failed_child: parentGoesOn({ ignoreDependencyOnFailure: true }),
};

const onlyNew = {
  move_to_wait: single(
    async (job, run, token, s) => {
      if (run > 2) return "done";
      await job.moveToWait(token);
      throw new s.lib.WaitingError();
    },
    { attempts: 5, removeOnComplete: true },
  ),

  continue_after_failed_child: parentGoesOn({ continueParentOnFailure: true }),

  async deduplication_replaces(s) {
    const opts = { delay: 3_600_000, deduplication: { id: "once", replace: true } };
    await s.add("replaced", { n: 1 }, opts);
    await (await s.add("job", { n: 2 }, opts)).promote();
    s.work();
    await s.finished(1);
  },

  // The second job is added by the first one's finish, before that finish's event.
  async deduplication_keeps_last(s) {
    const opts = { deduplication: { id: "once", keepLastIfActive: true } };
    await s.add("first", { n: 1 }, opts);
    s.work(async (job) => void (job.name === "first" && (await s.add("last", { n: 2 }, opts))));
    await s.finished(2);
  },

  async deduplication(s) {
    for (const n of [1, 2]) await s.add("job", { n }, { deduplication: { id: "once" } });
    s.work();
    await s.finished(1);
  },
};

function scenariosFor({ version, postgres }) {
  const later = { 4: {}, 5.12: since5 }[version] ?? { ...since5, ...onlyNew };
  const all = { ...jobs, ...flows, ...oddities, ...later };
  // PostgreSQL has no prefixes, and refuses NUL and halves of surrogate pairs.
  if (postgres) for (const name of ["colon_in_queue_name", "broken_text"]) delete all[name];
  return all;
}

module.exports = { scenariosFor };
