// Faults of sharp, ffmpeg, Playwright, git and the file system.
const { execFile, execFileSync } = require("node:child_process");
const fs = require("node:fs/promises");
const { promisify } = require("node:util");
const ffmpeg = require("fluent-ffmpeg");
const { chromium } = require("playwright-core");
const sharp = require("sharp");
const { simpleGit } = require("simple-git");

const run = promisify(execFile);

module.exports = async ({ closedPort, url, reply }) => {
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
  const image = (v) => sharp({ create: { width: 200 + v.small, height: 200, channels: 3, background: "red", noise: { type: "gaussian", mean: 99, sigma: 30 } } });
  const half = (bytes) => bytes.subarray(0, bytes.length / 2);

  async function upload(v, extension, bytes) {
    const path = `uploads/${v.uuid}/${v.file}.${extension}`;
    await fs.mkdir(`uploads/${v.uuid}`, { recursive: true });
    if (bytes !== undefined) await fs.writeFile(path, bytes);
    return path;
  }
  async function clip(v, source = `color=size=${v.small * 32 + 1}x65,format=rgb24`) {
    const path = await upload(v, "mov");
    await run("ffmpeg", ["-f", "lavfi", "-i", source, "-t", `0.${v.small}`, "-c:v", "png", "-metadata", `title=${v.name}`, path]);
    return path;
  }
  async function repository(v) {
    const path = `repositories/${v.uuid}`;
    await fs.mkdir(path, { recursive: true });
    execFileSync("git", ["init", "-qb", "main", path]);
    await commit(path, v, "first");
    return path;
  }
  async function commit(path, v, text) {
    await fs.writeFile(`${path}/${v.file}.md`, text);
    for (const step of [["add", "."], ["commit", "-qm", text]]) execFileSync("git", ["-C", path, ...step]);
  }
  async function thumbnail(input, change = (picture) => picture.resize(50), options = {}) {
    await change(sharp(input, options)).toBuffer();
  }
  async function transcode(input, ...options) {
    await run("ffmpeg", ["-nostdin", "-i", input, ...options, `${input}.out.mp4`]);
  }
  function extractAudio(input) {
    return new Promise((resolve, reject) => ffmpeg(input).noVideo().on("error", reject).on("end", resolve).save(`${input}.wav`));
  }
  async function render(v, action, html = `<h1>${v.name}</h1>`) {
    const page = await browser.newPage();
    await page.setContent(html);
    page.setDefaultTimeout(400 + v.small * 50);
    try {
      await action(page);
    } finally {
      await page.close();
    }
  }
  async function git(...words) {
    await run("git", words);
  }
  const inRepository = (action) => async (v) => action(v, await repository(v));
  const clone = (status) => (v) => { reply(status, ""); return git("clone", `${url}/${v.word}/${v.slug}.git`, `clones/${v.uuid}`); };

  return {
    "sharp missing file": ["missing", async (v) => thumbnail(await upload(v, ["jpg", "png", "HEIC", "webp"][v.small - 1]))],
    "sharp unsupported buffer": ["unsupported", (v) => thumbnail(Buffer.from(v.name))],
    "sharp unsupported file": ["unsupported", async (v) => thumbnail(await upload(v, "jpg", v.name))],
    "sharp empty buffer": ["empty", () => thumbnail(Buffer.alloc(0))],
    "sharp cut jpeg": ["premature", async (v) => thumbnail(half(await image(v).jpeg().toBuffer()))],
    "sharp cut png": ["png", async (v) => thumbnail(half(await image(v).png().toBuffer()))],
    "sharp pixel limit": ["pixel limit", async (v) => thumbnail(await image(v).png().toBuffer(), undefined, { limitInputPixels: 9 })],
    "sharp bad width": ["width", async (v) => thumbnail(await image(v).png().toBuffer(), (p) => p.resize(v.n + 0.5))],
    "sharp bad crop": ["extract", async (v) => thumbnail(await image(v).png().toBuffer(), (p) => p.extract({ left: 300 + v.n, top: 0, width: 9, height: 9 }))],
    "ffmpeg missing input": ["No such file", async (v) => transcode(await upload(v, "mov"))],
    "ffmpeg cut input": ["moov atom", async (v) => transcode(await upload(v, "mp4", (await fs.readFile(await clip(v))).subarray(0, 60)))],
    "ffmpeg odd size": ["divisible", async (v) => transcode(await clip(v), "-pix_fmt", "yuv420p")],
    "ffmpeg unknown encoder": ["Unknown encoder", async (v) => transcode(await clip(v), "-c:v", "libfdk")],
    "ffmpeg no audio stream": ["matches no", async (v) => transcode(await clip(v), "-map", "0:a")],
    "ffmpeg unknown filter": ["No such filter", async (v) => transcode(await clip(v), "-vf", `scael=${v.n}`)],
    "fluent-ffmpeg invalid data": ["Invalid data", async (v) => extractAudio(await upload(v, "mp4", v.name))],
    "fluent-ffmpeg no stream": ["any stream", async (v) => extractAudio(await clip(v))],
    "playwright refused": ["REFUSED", (v) => render(v, (page) => page.goto(`http://127.0.0.1:${closedPort}/${v.slug}`, { timeout: 9000 }))],
    "playwright empty response": ["EMPTY", (v) => { reply("close"); return render(v, (page) => page.goto(`${url}/${v.slug}`, { timeout: 9000 })); }],
    "playwright slow page": ["Timeout", (v) => { reply("hang"); return render(v, (page) => page.goto(`${url}/${v.slug}`)); }],
    "playwright missing button": ["Timeout", (v) => render(v, (page) => page.locator("#export").click())],
    "playwright disabled button": ["Timeout", (v) => render(v, (page) => page.locator("#pay").click(), `<button id=pay disabled>Pay ${v.name}</button>`)],
    "playwright strict mode": ["strict", (v) => render(v, (page) => page.locator("li").click({ timeout: 9000 }), `<li>${v.name}`.repeat(v.small + 1))],
    "playwright script error": ["TypeError", (v) => render(v, (page) => page.evaluate(() => window.chart.draw()))],
    "playwright closed page": ["closed", (v) => render(v, async (page) => { await page.close(); await page.pdf(); })],
    "git not found": ["not found", clone(404)],
    "git forbidden": ["403", clone(403)],
    "git server error": ["500", clone(500)],
    "git refused": ["connect", (v) => git("clone", `http://127.0.0.1:${closedPort}/${v.slug}.git`, `clones/${v.uuid}`)],
    "git missing branch": ["Remote branch", inRepository((v, path) => git("clone", "-b", `feature/${v.slug}`, path, `clones/${v.uuid}`))],
    "git bad object": ["bad object", inRepository((v, path) => git("-C", path, "show", (v.hex + v.hex).slice(0, 40)))],
    "git locked index": ["index.lock", inRepository(async (v, path) => { await fs.writeFile(`${path}/.git/index.lock`, ""); await git("-C", path, "add", "."); })],
    "simple-git pathspec": ["pathspec", inRepository(async (v, path) => { await simpleGit(path).checkout(v.slug); })],
    "simple-git conflict": ["CONFLICT", inRepository(async (v, path) => {
      for (const branch of ["a", "b"]) { await git("-C", path, "checkout", "-b", branch, "main"); await commit(path, v, branch); }
      await simpleGit(path).merge(["a"]);
    })],
    "fs missing file": ["ENOENT", async (v) => { await fs.readFile(await upload(v, "csv")); }],
    "fs existing folder": ["EEXIST", async (v) => { await fs.mkdir(await upload(v, "d", "")); }],
    "spawn missing program": ["ENOENT", async (v) => { await run("./wkhtmltopdf", [v.file]); }],
  };
};
