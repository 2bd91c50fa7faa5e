// What a scenario acts through. Its queues carry its name, so that all can play at once.

const { until } = require("./traffic");

const MARKER = "marker";

const inRedis = (redis) => ({
  hash: ({ key }) => redis.hgetall(key),
  liftLimit: (queue) => redis.del(queue.toKey("limiter")),
  async takeLock(queue, id) {
    await redis.del(queue.toKey(`${id}:lock`), queue.toKey("stalled-check"));
    await redis.sadd(queue.toKey("stalled"), id);
  },
});

const inPostgres = (pool) => ({
  async hash({ queue, id }) {
    const fields = `added_at_ms as timestamp, finished_at_ms as "finishedOn", data::text, opts::text,
      stacktrace::text, failed_reason as "failedReason"`;
    const { rows } = await pool.query(`select ${fields} from job where queue = $1 and id = $2`, [queue, id]);
    return Object.fromEntries(Object.entries(rows[0] ?? {}).filter(([, value]) => value !== null));
  },
  liftLimit: (queue) => queue.removeRateLimitKey(),
  async takeLock({ name }, id) {
    await pool.query("update job set locked_until_ms = 0, stalled_marked = true where queue = $1 and id = $2", [name, id]);
    await pool.query("delete from meta where queue = $1 and field = 'stalled-check'", [name]);
  },
});

class Stage {
  constructor(traffic, name, liveUrls) {
    this.traffic = traffic.fork();
    this.lib = traffic.lib;
    this.database = traffic.postgres ? inPostgres(traffic.postgres) : inRedis(traffic.options.connection);
    this.version = traffic.version;
    this.isNew = ["5", "6"].includes(traffic.version);
    this.name = `${name}@${traffic.postgres ? "postgres" : traffic.version}`;
    this.liveUrls = liveUrls;
    this.workers = [];
    this.runs = [];
    this.notes = {};
  }

  get queue() {
    return this.traffic.queue(this.name);
  }

  add(name, data = { of: this.name }, opts = {}) {
    return this.queue.add(name, data, opts);
  }

  // A node of a flow, on this stage's queue or on one with a suffix.
  node(name, { on = "", data = { step: name }, ...rest } = {}, ...children) {
    return { name, queueName: this.name + on, data, ...rest, ...(children.length && { children }) };
  }

  // The handler is given the job, which run of it this is (from 1) and the lock's token.
  work(handler = () => "done", { queue = this.name, ...options } = {}) {
    const recorded = async (job, token) => {
      const run = { key: `${job.queueQualifiedName}:${job.id}`, started_at: Date.now() };
      this.runs.push(run);
      try {
        const count = this.runs.filter(({ key }) => key === run.key).length;
        return job.name === MARKER ? null : await handler(job, count, token);
      } finally {
        run.ended_at = Date.now();
      }
    };
    const worker = this.traffic.worker(queue, recorded, options);
    this.workers.push(worker);
    return worker;
  }

  finished(count) {
    const seen = () => this.traffic.finishes.filter(({ name }) => name !== MARKER).length;
    return until(() => seen() >= count, () => `${count} finishes in ${this.name}; saw ${seen()}`);
  }

  // Once a marker job shows in the live history, all before it in the stream has been read.
  async collectorHasCaughtUp() {
    const { id } = await this.add(MARKER);
    for (const liveUrl of this.liveUrls) {
      const url = `${liveUrl}/v1/jobs/${id}?queue=${encodeURIComponent(this.name)}`;
      await until(async () => (await fetch(url)).ok, () => url, 200);
    }
    this.notes.caught_up = true;
  }

  // Take an active job's lock, as a crash would, and run BullMQ's own check for stalls once.
  // On a quick timer, BullMQ 4 would also stall jobs that it has taken but not yet locked.
  async stall(job) {
    await this.database.takeLock(this.queue, job.id);
    await this.workers[0].moveStalledJobsToWait();
  }

  async report() {
    await Promise.all(this.workers.map((worker) => worker.close()));
    const finishes = this.traffic.finishes.map(async (finish) => ({
      ...finish,
      hash: await this.database.hash(finish),
      runs: this.runs.filter(({ key }) => key === finish.key),
    }));
    return { ...this.notes, finishes: await Promise.all(finishes) };
  }
}

async function play(traffic, scenarios, liveUrls) {
  const reports = Object.entries(scenarios).map(async ([name, scenario]) => {
    const stage = new Stage(traffic, name, liveUrls);
    await scenario(stage);
    return [name, await stage.report()];
  });
  return Object.fromEntries(await Promise.all(reports));
}

module.exports = { play };
