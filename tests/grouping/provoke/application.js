// Faults of zod, of JavaScript itself, and errors that applications write.
const assert = require("node:assert");
const { UnrecoverableError } = require("bullmq");
const { z } = require("zod");
const { z: z3 } = require("zod/v3");

const orderOf = (zod) => zod.object({
  email: zod.string().email(),
  plan: zod.enum(["free", "pro"]),
  total: zod.number().positive(),
  items: zod.array(zod.object({ sku: zod.string() })),
}).strict();
const order = (v, change) => ({ email: "a@example.com", plan: "pro", total: v.n, items: [], ...change });

function parseOrder(zod, data) {
  orderOf(zod).parse(data);
}
function sendReceipt(customer) {
  return customer.id + customer.address.city;
}
function syncContact(contact) {
  return contact.id;
}
class QuotaError extends Error {
  name = "QuotaError";
}
function checkout(message, Type = Error) {
  throw new Type(message);
}
const recurse = (depth) => recurse(depth + 1) + 1;

module.exports = async () => ({
  ...Object.fromEntries(Object.entries({ zod4: z, zod3: z3 }).flatMap(([name, zod]) => [
    [`${name} bad email`, ["email", (v) => parseOrder(zod, order(v, { email: v.name }))]],
    [`${name} missing email`, ["email", (v) => parseOrder(zod, order(v, { email: undefined }))]],
    [`${name} bad plan`, ["plan", (v) => parseOrder(zod, order(v, { plan: v.word }))]],
    [`${name} negative total`, ["total", (v) => parseOrder(zod, order(v, { total: -v.n }))]],
    [`${name} items without sku`, ["sku", (v) => parseOrder(zod, order(v, { items: Array(v.small).fill({}) }))]],
  ])),
  "undefined id in sendReceipt": ["'id'", () => sendReceipt()],
  "undefined id in syncContact": ["'id'", () => syncContact()],
  "undefined city in sendReceipt": ["'city'", (v) => sendReceipt({ id: v.n })],
  "null id in syncContact": ["null", () => syncContact(null)],
  "not a function": ["not a function", (v) => v.name.map(String)],
  "invalid date": ["Invalid time", (v) => new Date(v.word).toISOString()],
  "invalid bigint": ["BigInt", (v) => BigInt(`${v.n}.5`)],
  "invalid time zone": ["time zone", (v) => new Intl.DateTimeFormat("en", { timeZone: `Europe/${v.word}` })],
  "stack overflow": ["call stack", () => recurse(0)],
  "text as json": ["JSON", (v) => JSON.parse(v.name)],
  "wrong argument type": ["must be", (v) => Buffer.from(v.n)],
  "assertion": ["equal", (v) => assert.strictEqual(v.n, v.n + v.small)],
  "all promises rejected": ["All promises", (v) => Promise.any([Promise.reject(new Error(v.name))])],
  "thrown string": ["", (v) => { throw `No stock for ${v.slug}`; }],
  "app cart expired": ["", (v) => checkout(`Cart ${v.nanoid} has expired`)],
  "app cart empty": ["", (v) => checkout(`Cart ${v.nanoid} is empty`)],
  "app user by cuid": ["", (v) => checkout(`User ${v.cuid} not found`)],
  "app order by number": ["", (v) => checkout(`Order #${v.n} not found`, UnrecoverableError)],
  "app quoted title": ["", (v) => checkout(`Post "${v.word} by ${v.name}" is not published`)],
  "app bare name": ["", (v) => checkout(`No address on file for ${v.name}`)],
  "app bare slug": ["", (v) => checkout(`Workspace ${v.slug} is suspended`)],
  "app list of ids": ["", (v) => checkout(`Out of stock: ${Array.from({ length: v.small }, (_, i) => `SKU-${v.n + i}`).join(", ")}`)],
  "app key and value": ["", (v) => checkout(`Sync failed tenant=${v.word} cursor=${v.token} reason=stale_cursor`)],
  "app other reason": ["", (v) => checkout(`Sync failed tenant=${v.word} cursor=${v.token} reason=revoked`)],
  "app printed payload": ["", (v) => checkout(`Cannot route ${JSON.stringify({ to: v.email, name: v.name, tags: [v.word] })}`)],
  "app quota": ["", (v) => checkout(`${v.host} used ${v.n / 10} MB (${90 + v.small}%) on ${new Date(v.date)}`, QuotaError)],
  "app coloured": ["", (v) => checkout(`\x1b[31m✖\x1b[39m Build of \x1b[1m${v.hex.slice(0, 7)}\x1b[22m failed in ${v.n}ms`)],
});
