// Answers the calls of tests/support/bullmq.py: one JSON line in, one JSON line out.

const readline = require("node:readline");
const { scenariosFor } = require("./scenarios");
const { play } = require("./stage");
const { Traffic, sleep, until } = require("./traffic");

const BULK = 200;
const TOKEN = "step";
const traffic = new Traffic(JSON.parse(process.argv[2]));
const workers = new Map();
let producers = [];
let producing = false;
let runner, running;

function obey(behaviour) {
  return async (job, token) => {
    const told = { ...behaviour, ...(job.data?.constructor === Object && job.data) };
    for (const line of told.logs ?? []) await job.log(line);
    if (told.progress) await job.updateProgress(told.progress);
    if (told.sleep_ms) await sleep(told.sleep_ms);
    for (let step = 1; step <= told.steps; step++) await sleep(100).then(() => job.updateProgress(step));
    if (told.stall) {
      await (await traffic.queue(job.queueName).client).del(`${job.toKey(job.id)}:lock`);
      await new Promise(() => {});
    }
    if (told.put_back_ms) {
      await job.updateData({ ...job.data, put_back_ms: 0 });
      await job.moveToDelayed(Date.now() + told.put_back_ms, token);
      throw new traffic.lib.DelayedError();
    }
    const earlierRuns = job.attemptsMade - (traffic.version === "4" ? 1 : 0);
    if (earlierRuns < (told.fail_times ?? (told.fail ? Infinity : 0))) {
      throw new Error(told.fail?.replaceAll("{run}", earlierRuns + 1) ?? "failed on purpose");
    }
    return told.result;
  };
}

// Adds jobAt(0), jobAt(1) and so on while they are below total(), at `rate` a second if given.
async function addPaced(queue, jobAt, total, rate) {
  const ids = [];
  const start = performance.now();
  while (ids.length < total()) {
    const due = rate ? Math.ceil(((performance.now() - start) / 1000) * rate) : Infinity;
    const length = Math.min(due, total(), ids.length + BULK) - ids.length;
    if (length > 0) {
      const jobs = Array.from({ length }, (_, n) => jobAt(ids.length + n));
      ids.push(...(await traffic.queue(queue).addBulk(jobs)).map((job) => job.id));
    }
    if (ids.length >= due) await sleep(5);
  }
  return ids;
}

const commands = {
  async migrate() {
    const client = await traffic.postgres.connect();
    await traffic.lib.runMigrations(client);
    client.release();
  },

  add: ({ queue, jobs, rate }) => addPaced(queue, (n) => jobs[n], () => jobs.length, rate),

  addFlow: async ({ tree }) => (await traffic.addFlow(tree)).job.id,

  produce({ queue, job, rate }) {
    const template = JSON.stringify(job);
    const jobAt = (n) => JSON.parse(template.replaceAll("{n}", n));
    producing = true;
    producers.push(addPaced(queue, jobAt, () => (producing ? Infinity : 0), rate));
  },

  // Adds jobs one by one, as fast as they finish, so that at most `open` are unfinished.
  async keepBusy({ queue, job, count, open }) {
    const [template, before, adding] = [JSON.stringify(job), traffic.finishes.length, []];
    for (let n = 0; n < count; n++) {
      await until(() => n - (traffic.finishes.length - before) < open, undefined, 1);
      const { name, data, opts } = JSON.parse(template.replaceAll("{n}", n));
      adding.push(traffic.queue(queue).add(name, data, opts));
    }
    await Promise.all(adding);
    await until(() => traffic.finishes.length >= before + count);
  },

  async stopProducing() {
    producing = false;
    const ids = await Promise.all(producers);
    producers = [];
    return ids.flat().length;
  },

  // A scheduler whose own `repeatStrategy` gives one time, and its worker, whose strategy gives none.
  async repeatOnce({ queue, pattern }) {
    const producer = traffic.queue(queue);
    producer.opts.settings = { repeatStrategy: (now) => Math.floor(now / 10) * 10 + 101 };
    await producer.add("once", {}, { repeat: { pattern } });
    await commands.work({ queues: [queue], options: { settings: { repeatStrategy: () => undefined } } });
  },

  async work({ queues, behaviour, options }) {
    for (const queue of queues) {
      const key = JSON.stringify([queue, options.name]);
      if (workers.has(key)) continue;
      workers.set(key, traffic.worker(queue, obey(behaviour), { concurrency: 10, ...options }));
      await workers.get(key).waitUntilReady();
    }
  },

  closeWorker: ({ queue, name }) => workers.get(JSON.stringify([queue, name])).close(),

  async stopWorking() {
    await Promise.all([...workers.values()].map((worker) => worker.close()));
    workers.clear();
  },

  async finishes({ atLeast }) {
    const { finishes } = traffic;
    await until(() => finishes.length >= atLeast, () => `${atLeast} finishes; saw ${finishes.length}`);
    return finishes;
  },

  // One run in two steps, so that a test can look at Redis in between.
  async startRun({ queue, name }) {
    runner = traffic.worker(queue, null, { name, autorun: false });
    running = await runner.getNextJob(TOKEN, { block: false });
  },

  // What a worker does with its job when the handler has met a rate limit.
  async limitRun() {
    await runner.rateLimit(60_000);
    await runner.moveLimitedBackToWait(running, TOKEN);
  },

  async endRun({ how, result, error }) {
    if (how === "put_back") await running.moveToDelayed(Date.now() + 60_000, TOKEN);
    else if (how === "throw") await running.moveToFailed(new Error(error), TOKEN, false);
    else if (how === "give_up") await running.moveToFailed(new traffic.lib.UnrecoverableError(error), TOKEN, false);
    else await running.moveToCompleted(result, TOKEN, false);
  },

  shiftClock({ ms }) {
    Date.now = () => new Date().getTime() + ms;
  },

  queue: ({ queue, method, args }) => traffic.queue(queue)[method](...args),

  job: async ({ queue, id, method, args }) => (await traffic.queue(queue).getJob(id))[method](...args),

  scenarios: ({ liveUrls }) => play(traffic, scenariosFor(traffic), liveUrls),
};

readline
  .createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", async (line) => {
    const [command, args] = JSON.parse(line);
    try {
      console.log(JSON.stringify({ value: await commands[command](args) }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.stack }));
    }
  });
