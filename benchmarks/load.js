// Runs jobs through the real BullMQ, as producer and workers in one process. load.py drives it.

const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq-5");
const Redis = require("ioredis");

const IN_FLIGHT = 2000; // Without a rate, jobs are added in bulk as fast as they finish.
const BULK = 400;

const { port, queues: names, rate, handlerMs, autoRemove, keepEvents, input, output } = JSON.parse(
  process.argv[2],
);
const connection = { host: "127.0.0.1", port };
const lines = fs.readFileSync(input, "utf8").trimEnd().split("\n");
const opts = autoRemove ? { removeOnComplete: true, removeOnFail: true } : {};
const unfinished = new Map();
const finishes = [];

function take(index) {
  const [queue, name, data, error] = lines[index].split("\t");
  const job = { queue, name, data: JSON.parse(data), opts };
  unfinished.set(job.data.orderId, { index, error });
  return job;
}

async function handle(job) {
  if (handlerMs) await sleep(handlerMs);
  const { index, error } = unfinished.get(job.data.orderId);
  if (error) throw new Error(error);
  return { ok: true, reference: `ref_${index}` };
}

function note(job, state) {
  finishes.push([job.queueName, job.id, state, unfinished.get(job.data.orderId).index]);
  unfinished.delete(job.data.orderId);
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

async function addAtRate(queues) {
  const started = performance.now();
  for (let next = 0; next < lines.length; await sleep(1)) {
    const due = Math.min(lines.length, ((performance.now() - started) * rate) / 1000);
    for (; next < due && unfinished.size < IN_FLIGHT; next++) {
      const job = take(next);
      queues[job.queue].add(job.name, job.data, opts).catch(fail);
    }
  }
}

async function addInBulk(queues) {
  for (let next = 0; next < lines.length; ) {
    while (unfinished.size > IN_FLIGHT) await sleep(5);
    const jobs = [];
    while (jobs.length < BULK && next < lines.length) jobs.push(take(next++));
    await Promise.all(names.map((name) => queues[name].addBulk(jobs.filter((j) => j.queue === name))));
  }
}

async function cpuSeconds(redis) {
  const figures = (await redis.info("cpu")).matchAll(/^used_cpu_(?:sys|user):(.*)$/gm);
  return [...figures].reduce((sum, match) => sum + Number(match[1]), 0);
}

async function main() {
  const redis = new Redis(connection);
  const streams = keepEvents ? { events: { maxLen: 10 * lines.length } } : undefined;
  const queues = Object.fromEntries(names.map((n) => [n, new Queue(n, { connection, streams })]));
  const workers = names.map((name) =>
    new Worker(name, handle, { connection, concurrency: 50, name: "load" })
      .on("completed", (job) => note(job, "Completed"))
      .on("failed", (job) => note(job, "Failed"))
      .on("error", fail),
  );
  await Promise.all([...Object.values(queues), ...workers].map((each) => each.waitUntilReady()));

  console.log("started");
  const cpuBefore = await cpuSeconds(redis);
  const started = performance.now();
  await (rate ? addAtRate : addInBulk)(queues);
  while (finishes.length < lines.length) await sleep(2);
  const seconds = (performance.now() - started) / 1000;
  const redisSeconds = (await cpuSeconds(redis)) - cpuBefore;
  fs.writeFileSync(output, JSON.stringify([seconds, redisSeconds, finishes]));
  process.exit(0);
}

main().catch(fail);
