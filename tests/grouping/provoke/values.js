// The data of one job: everything in it differs from one instance of a cause to the next.
const crypto = require("node:crypto");

const pick = (list) => list[crypto.randomInt(list.length)];
const ALPHANUMERIC = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const random = (length, alphabet = ALPHANUMERIC) => Array.from({ length }, () => pick(alphabet)).join("");
const FIRST = ["Ana", "Bob", "Chloe", "Emil", "Femi", "Ivo", "Priya", "Wei", "Zoë", "Marta", "Hugo", "Noor"];
const LAST = ["Lee", "Smith", "Okafor", "Müller", "Rossi", "Tanaka", "Diaz", "Novak", "Berg"];
const WORDS = ["spring", "sale", "office", "report", "holiday", "draft", "launch", "menu", "photo", "budget"];

module.exports = () => {
  const [first, last, word] = [pick(FIRST), pick(LAST), pick(WORDS)];
  const n = crypto.randomInt(2, pick([100, 10_000, 1_000_000]));
  const slug = `${word}-${pick(WORDS)}`;
  const host = `${pick(WORDS)}.example.${pick(["com", "org"])}`;
  return {
    n, slug, word, host,
    small: crypto.randomInt(1, 5),
    name: `${first} ${last}`,
    email: `${first}.${last}${n}@${host}`.toLowerCase().replace(/[^\x20-\x7e]/g, ""),
    uuid: crypto.randomUUID(),
    nanoid: random(21, `${ALPHANUMERIC}_-`),
    cuid: `c${random(24).toLowerCase()}`,
    token: random(24),
    hex: crypto.randomBytes(12).toString("hex"),
    file: pick([slug, `${word}_${n}`, `IMG_${n}`, crypto.randomUUID()]),
    date: new Date(1.76e12 + crypto.randomInt(3e10)).toISOString(),
  };
};
