// Faults of Prisma, Drizzle, TypeORM and pg on a real PostgreSQL.
const { PrismaPg } = require("@prisma/adapter-pg");
const { PrismaClient } = require("@prisma/client");
const { eq } = require("drizzle-orm");
const { drizzle } = require("drizzle-orm/node-postgres");
const { integer, pgTable, serial, text } = require("drizzle-orm/pg-core");
const pg = require("pg");
const { DataSource, EntitySchema } = require("typeorm");

module.exports = async ({ closedPort }) => {
  const url = process.env.DATABASE_URL;
  const pool = new pg.Pool({ connectionString: url });
  const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
  const pretty = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }), errorFormat: "pretty" });
  const db = drizzle(pool);
  const table = pgTable("accounts", { id: serial(), email: text(), handle: text(), age: integer(), line1: text() });
  const columns = { id: { type: "int", primary: true, generated: true }, age: { type: "int" }, owner: { type: "int" } };
  for (const name of ["email", "handle", "line1", "external"]) columns[name] = { type: "text" };
  const entities = [new EntitySchema({ name: "Account", tableName: "accounts", columns })];
  const accounts = (await new DataSource({ type: "postgres", url, entities }).initialize()).getRepository("Account");

  async function createInvoice(data, client = prisma) {
    await client.invoice.create({ data: { total: 1, customerId: 1, ...data } });
  }
  async function settleInvoice(id, data) {
    await prisma.invoice.update({ where: { id }, data });
  }
  async function createCustomer(data) {
    await prisma.customer.create({ data });
  }
  async function closeMonth(v) {
    await prisma.$transaction(async (tx) => {
      await tx.$executeRaw`select pg_sleep(${0.1 + v.small / 100})`;
      await tx.invoice.count();
    }, { timeout: 50 });
  }
  async function query(sql, ...parameters) {
    await pool.query(sql, parameters);
  }
  async function connect(options) {
    await new pg.Client({ host: "127.0.0.1", port: new URL(url).port, user: "postgres", ...options }).connect();
  }
  async function saveAccount(account) {
    await accounts.insert(account);
  }
  async function findAccount(where) {
    await accounts.findOneByOrFail(where);
  }
  async function importAccounts(rows) {
    await db.insert(table).values(rows);
  }
  async function renameAccount(handle, change) {
    await db.update(table).set(change).where(eq(table.handle, handle));
  }
  const twice = async (action) => { await action(); await action(); };
  const insert = (column, value) => query(`insert into accounts (${column}) values ($1)`, value);

  return {
    "prisma unique number": ["Unique", (v) => twice(() => createInvoice({ number: v.uuid }))],
    "prisma unique email": ["Unique", (v) => twice(() => createCustomer({ email: v.email, name: v.name }))],
    "prisma foreign key": ["Foreign", (v) => createInvoice({ number: v.uuid, customerId: v.n + 1e4 })],
    "prisma check": ["check", (v) => createInvoice({ number: v.slug, total: -v.n })],
    "prisma missing argument": ["missing", (v) => createInvoice({ total: v.n })],
    "prisma wrong type": ["Expected", (v) => createInvoice({ number: v.uuid, total: v.name })],
    "prisma unknown argument": ["Unknown", (v) => createInvoice({ number: v.slug, note: v.name })],
    "prisma null argument, in colour": ["null", (v) => createInvoice({ number: null, total: v.n }, pretty)],
    "prisma out of range": ["range", (v) => createInvoice({ number: v.uuid, total: 3e9 + v.n })],
    "prisma too long": ["too long", (v) => createCustomer({ email: v.email, name: v.name.repeat(5) })],
    "prisma update not found": ["not found", (v) => settleInvoice(v.n + 1e4, { total: v.n })],
    "prisma update without id": ["at least one", (v) => settleInvoice(undefined, { number: v.slug })],
    "prisma missing table": ["not exist", async (v) => { await prisma.refund.delete({ where: { id: v.n } }); }],
    "prisma expired transaction": ["expired", closeMonth],
    "prisma raw query": ["Raw query", async (v) => { await prisma.$queryRaw`select ${v.slug}::uuid`; }],
    "pg unique email": ["duplicate", (v) => twice(() => insert("email", v.email))],
    "pg unique handle": ["duplicate", (v) => twice(() => insert("handle", v.uuid))],
    "pg null line1": ["line1", () => insert("line1", null)],
    "pg null line2": ["line2", () => insert("line2", null)],
    "pg bad uuid": ["uuid", (v) => insert("external", v.slug)],
    "pg bad integer": ["integer", (v) => insert("age", v.name)],
    "pg integer range": ["range", (v) => insert("age", 3e9 + v.n)],
    "pg bad date": ["date", (v) => insert("born", `${20 + v.small}/${13 + v.small}/2026`)],
    "pg bad json": ["json", (v) => insert("settings", v.name)],
    "pg too long": ["too long", (v) => insert("country", v.word)],
    "pg check": ["check", (v) => insert("age", -v.n)],
    "pg foreign key": ["foreign", (v) => insert("owner", v.n + 1e4)],
    "pg missing column plan": ["plan", (v) => insert("plan", v.word)],
    "pg missing column tier": ["tier", (v) => insert("tier", v.word)],
    "pg missing partition": ["relation", (v) => query(`select * from events_2026_0${v.small}`)],
    "pg unescaped quote": ["syntax", (v) => query(`select 1 from accounts where handle = 'l'${v.word}''`)],
    "pg statement timeout": ["timeout", () => query("set local statement_timeout = 10; select pg_sleep(1)")],
    "pg missing tenant database": ["database", (v) => connect({ database: `tenant_${v.hex}` })],
    "pg missing role": ["role", () => connect({ user: "reporting" })],
    "pg refused": ["ECONNREFUSED", () => connect({ port: closedPort })],
    "typeorm unique email": ["duplicate", (v) => twice(() => saveAccount({ email: v.email }))],
    "typeorm unique handle": ["duplicate", (v) => twice(() => saveAccount({ handle: v.uuid }))],
    "typeorm not null": ["null", (v) => saveAccount({ email: v.email, line1: null })],
    "typeorm foreign key": ["foreign", (v) => saveAccount({ owner: v.n + 1e4 })],
    "typeorm bad uuid": ["uuid", (v) => findAccount({ external: v.nanoid })],
    "typeorm not found": ["Could not find", (v) => findAccount({ handle: v.slug })],
    "typeorm unknown property": ["Property", (v) => findAccount({ nickname: v.name })],
    "drizzle batch insert": ["Failed query", (v) => importAccounts(Array(v.small * 3).fill({ email: v.email, line1: v.name }))],
    "drizzle update age": ["Failed query", (v) => renameAccount(v.slug, { age: v.name })],
    "drizzle update email": ["Failed query", (v) => renameAccount(v.slug, { email: `${v.name}\0` })],
    "drizzle empty update": ["No values", (v) => renameAccount(v.slug, {})],
    "drizzle empty insert": ["at least one", () => importAccounts([])],
  };
};
