// What the server cannot do: the viewer's zone and theme, the clipboard, and keys.
// Without it, pages are in UTC and only the quick time ranges can be chosen.

const saved = (name) => { try { return localStorage.getItem(`hoofprint-${name}`); } catch { return null; } };
const save = (name, value) => { try { localStorage.setItem(`hoofprint-${name}`, value); } catch {} };
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const root = document.documentElement;

// Set before the first paint, so that the other theme never flashes.
if (saved("theme")) root.dataset.theme = saved("theme");

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  save("theme", root.dataset.theme);
}

let inUtc = saved("zone") === "utc";
const zoneNames = new Intl.DateTimeFormat(undefined, { timeZoneName: "short" });
const zoneOf = (date) =>
  inUtc ? "UTC" : zoneNames.formatToParts(date).find((part) => part.type === "timeZoneName").value;
const wallClock = (date) =>
  new Date(date - (inUtc ? 0 : date.getTimezoneOffset() * 60000)).toISOString();
const fromWallClock = (text) => new Date(text + (inUtc ? "Z" : ""));
const setTime = (input, date) => (input.value = wallClock(date).slice(0, 19));

function showTimes() {
  for (const time of all("time[datetime]")) {
    const date = new Date(time.dateTime);
    const [day, clock, zone] = time.children;
    day.textContent = wallClock(date).slice(0, 10);
    clock.textContent = wallClock(date).slice(11, 11 + clock.textContent.length);
    zone.textContent = zoneOf(date);
  }
  for (const label of all("[data-zone]")) label.textContent = zoneOf(new Date());
  for (const input of all("input[data-ms]")) {
    if (input.dataset.ms) setTime(input, new Date(+input.dataset.ms));
  }
  for (const tip of all("title[data-from]")) {
    const date = new Date(+tip.dataset.from);
    tip.dataset.counts ??= tip.textContent;
    tip.textContent = `${wallClock(date).slice(0, 16).replace("T", " ")} ${zoneOf(date)}: ${tip.dataset.counts}`;
  }
}

function toggleZone() {
  inUtc = !inUtc;
  save("zone", inUtc ? "utc" : "local");
  showTimes();
}

// Times go into the URL as epoch milliseconds, so that a link means the same in every zone.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!target.matches("[data-filters]")) return;
  for (const { dataset, value } of all("input[data-ms]", target)) {
    if (value) formData.set(dataset.name, fromWallClock(value).getTime());
  }
  for (const { name, value } of all("input[type=search]", target)) formData.set(name, value.trim());
  const box = typedBox();
  if (box?.form.action === target.action) formData.set(box.name, box.value.trim());
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
}, true);

// A browser refuses a time with any part left blank, so an empty field starts from this minute.
document.addEventListener("focusin", ({ target }) => {
  if (!target.matches("input[data-ms]") || target.value || target.validity.badInput) return;
  setTime(target, new Date(new Date().setSeconds(0)));
  const offered = target.value;
  target.addEventListener("blur", () => target.value === offered && (target.value = ""), { once: true });
});

// A time as logs, alerts and these pages write it. Without a zone, it is in the one shown.
function readTime(text) {
  if (/^\d{10}(\d{3})?$/.test(text)) return new Date(+text.padEnd(13, "0"));
  const [, day, clock = "00:00", zone] =
    text.match(/^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:[.,]\d+)? ?(.*))?$/) ?? [];
  const shown = fromWallClock(`${day}T${clock}`);
  if (!zone || isNaN(shown) || zone === zoneOf(shown)) return shown;
  return new Date(`${day}T${clock}${zone.replace(/^(UTC|GMT)$/, "Z")}`);
}

// Browsers paste nothing into a time field by themselves.
document.addEventListener("paste", (event) => {
  const input = document.activeElement;
  if (!input.matches("input[data-ms]")) return;
  event.preventDefault();
  const date = readTime(event.clipboardData.getData("text").trim());
  input.setCustomValidity(isNaN(date) ? "Paste a time such as 2026-01-31T22:15:00Z, or an epoch time." : "");
  if (isNaN(date)) input.reportValidity();
  else setTime(input, date);
  for (const next of ["input", "blur"]) input.addEventListener(next, () => input.setCustomValidity(""), { once: true });
});

async function copy(button) {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(button.dataset.copy);
  } else { // Plain HTTP has no clipboard API.
    const area = Object.assign(document.createElement("textarea"), { value: button.dataset.copy });
    button.after(area);
    area.select();
    document.execCommand("copy");
    area.remove();
  }
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

function expand(button) {
  const sections = all(".json details details", button.closest(".panel"));
  const open = sections.some((section) => !section.open);
  for (const section of sections) section.open = open;
  button.textContent = open ? "Collapse all" : "Expand all";
}

const ACTIONS = { theme: toggleTheme, zone: toggleZone, copy, expand };

document.addEventListener("click", ({ target }) => {
  for (const popover of all(".popover[open]")) popover.open = popover.contains(target);
  if (!target.closest("a")) target.closest(".rows-and-columns tbody tr")?.classList.add("unclipped");
  const button = target.closest("[data-action]");
  if (button) ACTIONS[button.dataset.action](button);
});

// A word that was typed but not yet sent goes along with a click on a time range or another filter.
const typedBox = () =>
  all("main input[type=search]:not([required])").find((box) => box.value.trim() !== box.defaultValue.trim());

document.addEventListener("click", ({ target }) => {
  const link = target.closest(".segments a, a.chip, a.facet");
  const box = typedBox();
  if (!link || !box) return;
  const url = new URL(link.href);
  url.pathname = new URL(box.form.action).pathname;
  url.searchParams.delete(box.name);
  const typed = box.value.trim();
  const { term } = link.dataset; // What the link itself adds to the query.
  const text = term ? `${/\bOR\b/.test(typed) ? `(${typed})` : typed} ${term}`.trim() : typed;
  if (text) url.searchParams.set(box.name, text);
  link.href = url;
});

document.addEventListener("submit", ({ target }) => {
  const box = typedBox();
  if (box && target.matches("[data-filters]:not(:has([type=search]))")) target.action = box.form.action;
});

function moveRow(step) {
  const links = all("a[data-row]");
  const row = document.activeElement.closest("tr");
  const at = links.findIndex((link) => link.closest("tr") === row);
  links[Math.max(0, at + step)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    event.target.closest(".popover")?.querySelector("summary").focus();
    for (const popover of all(".popover[open]")) popover.open = false;
    if (event.target.matches("input")) { event.preventDefault(); event.target.blur(); }
  }
  if (event.target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    const box = all("input[type=search]").findLast((input) => input.offsetParent);
    box?.focus();
    box?.select();
  }
  if (event.key === "j") moveRow(1);
  if (event.key === "k") moveRow(-1);
});

// A long search answers with what it has found so far. Its whole result then takes that place.
async function finishSearch(link) {
  const offer = link.textContent;
  link.textContent = link.dataset.goesOn;
  try {
    const reply = new DOMParser().parseFromString(await (await fetch(link.href)).text(), "text/html");
    if (document.activeElement.matches("#matches input")) { // Its text must not be lost.
      link.textContent = offer;
      return;
    }
    const focused = document.activeElement.closest("#matches a")?.getAttribute("href");
    all("#matches")[0].replaceChildren(...reply.getElementById("matches").childNodes);
    arrange();
    document.dispatchEvent(new Event("matches"));
    all("#matches a").findLast((a) => a.getAttribute("href") === focused && a.tabIndex >= 0)?.focus();
  } catch { // The link leads to the page that says what went wrong.
    link.textContent = `The rest of the search failed. ${offer}`;
  }
}

document.addEventListener("DOMContentLoaded", () => {
  arrange();
  all("[data-goes-on]").forEach(finishSearch);
});

document.addEventListener("refreshed", showTimes);

function arrange() {
  showTimes();
  // Where the style sheet shows their handle, facets would push the rows out of sight.
  for (const handle of all(".facets > summary")) handle.parentElement.open = !handle.offsetParent;
}
