// Runs every Node cause as jobs of a real BullMQ worker, which leaves the failures in Redis.
const fs = require("node:fs");
const http = require("node:http");
const { once } = require("node:events");
const { Queue, Worker } = require("bullmq");
const values = require("./values");

async function main() {
  let answer = [200, ""];
  const server = http.createServer((request, response) => {
    const [status, body, headers] = answer;
    if (status === "close") request.socket.destroy();
    else if (status !== "hang") response.writeHead(status, { connection: "close", ...typeOf(body), ...headers }).end(textOf(body));
  });
  const typeOf = (body) => (typeof body === "string" ? {} : { "content-type": "application/json" });
  const textOf = (body) => (typeof body === "string" ? body : JSON.stringify(body));
  const closed = http.createServer();
  for (const each of [server, closed]) await once(each.listen(0, "127.0.0.1"), "listening");
  const [port, closedPort] = [server.address().port, closed.address().port];
  closed.close();

  const context = { port, closedPort, url: `http://127.0.0.1:${port}`, reply: (...given) => { answer = given; } };
  const causes = {};
  for (const file of ["databases", "services", "programs", "application"]) Object.assign(causes, await require(`./${file}`)(context));

  const connection = { host: "127.0.0.1", port: Number(process.env.REDIS_PORT) };
  const instances = Number(process.env.INSTANCES);
  const jobs = Object.entries(causes).flatMap(([name, [expected]]) =>
    Array.from({ length: instances }, () => ({ name, data: { ...values(), expected } })));
  fs.writeFileSync("values.json", JSON.stringify(Array.from({ length: 500 }, values)));
  await new Queue("node", { connection }).addBulk(jobs);
  let left = jobs.length;
  const finished = () => --left || process.exit(0);
  new Worker("node", async (job) => { await causes[job.name][1](job.data); }, { connection })
    .on("failed", finished).on("completed", finished);
}

main();
