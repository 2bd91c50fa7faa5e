// Producers and workers on one connection, and a record of what the workers saw.

const { setTimeout: sleep } = require("node:timers/promises");
const IORedis = require("ioredis");

const PATIENCE_MS = 120_000;

async function until(condition, describe = () => String(condition), pauseMs = 5) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`Gave up waiting for ${describe()}`);
    await sleep(pauseMs);
  }
}

function connect({ cluster, ...options }) {
  const redisOptions = { ...options, maxRetriesPerRequest: null };
  const client = cluster ? new IORedis.Cluster(cluster, { redisOptions }) : new IORedis(redisOptions);
  return client.setMaxListeners(0).on("error", report);
}

// Each worker keeps one of the pool's connections for itself.
function connectPool(connectionString) {
  const { Pool } = require("pg");
  const pool = new Pool({ connectionString, max: 250, options: "-c search_path=bullmq" });
  return pool.setMaxListeners(0).on("error", report).on("connect", (client) => client.on("error", report));
}

// Tests take the database away on purpose, so an error is only worth a line.
function report(error) {
  console.error(`bullmq: ${error.message}`);
}

class Traffic {
  constructor({ connection, version, prefix }) {
    this.version = version;
    this.lib = require(`bullmq-${version}`);
    this.postgres = connection.postgres && connectPool(connection.postgres);
    if (this.postgres) this.lib.setDefaultBackendFactory(this.lib.createPostgresBackend);
    this.options = this.postgres ? { connection: this.postgres } : { connection: connect(connection), prefix };
    this.queues = new Map();
    this.finishes = [];
  }

  queue(name) {
    if (!this.queues.has(name)) {
      this.queues.set(name, new this.lib.Queue(name, this.options).on("error", report));
    }
    return this.queues.get(name);
  }

  addFlow(tree) {
    this.flows ??= new this.lib.FlowProducer(this.options).on("error", report);
    return this.flows.add(tree);
  }

  worker(queue, handler, options = {}) {
    return new this.lib.Worker(queue, handler, { ...this.options, ...options })
      .on("error", report)
      .on("completed", (job, result) => this.saw("Completed", job, result))
      // A worker also says "failed" of a run that will be retried.
      .on("failed", (job) => job?.finishedOn && this.saw("Failed", job));
  }

  saw(state, job, result = null) {
    this.finishes.push({
      key: `${job.queueQualifiedName}:${job.id}`,
      queue: job.queueName,
      id: job.id,
      name: job.name,
      data: job.data,
      state,
      attempts: job.attemptsMade,
      error: job.failedReason ?? "",
      result,
      parent: job.parent ?? null,
      scheduler_id: job.repeatJobKey ?? "",
      created_at: job.timestamp,
      processed_at: job.processedOn ?? null,
      finished_at: job.finishedOn,
      seen_at: Date.now(),
    });
  }

  // The same connection, with a record of its own.
  fork() {
    return Object.assign(Object.create(this), { finishes: [] });
  }
}

module.exports = { Traffic, sleep, until };
