// The search box and its results: suggestions, the menu of a value, and parts that load later.
// Without it, the box is a plain field and each of the others is a plain link.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The caret starts at the fault of a query that could not be read. The server counts code points.
for (const box of all("input[data-fault]")) {
  const at = [...box.value].slice(0, box.dataset.fault).join("").length;
  box.focus();
  box.setSelectionRange(at, at);
}

// The old results stay in view until the new page arrives, so they are dimmed meanwhile.
document.addEventListener("submit", ({ target }) => {
  if (target.elements.query?.type === "search") document.body.classList.add("searching");
});
addEventListener("pageshow", () => document.body.classList.remove("searching"));

// A link with `data-fills` leads to a page whose parts take the place of the same parts here.
async function fill(link) {
  const offer = link.textContent;
  link.textContent = link.dataset.working;
  try {
    const reply = await fetch(link.href);
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const part of all(link.dataset.fills)) {
      const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
      const opened = all("details", part).map((section) => section.open);
      part.replaceChildren(...page.getElementById(part.id).childNodes);
      all("details", part).forEach((section, at) => (section.open = opened[at]));
      all("a", part).find((a) => a.getAttribute("href") === focused)?.focus();
    }
  } catch { // The link leads to the page that says what went wrong.
    link.textContent = `That failed. ${offer}`;
  }
}

// One at a time, so that a page never takes more than one of the server's threads.
(async () => { for (const link of all("a[data-fills]").reverse()) await fill(link); })();

const HINT_DELAY_MS = 120;
const HINT_SCOPE = ["instance", "queue", "name", "state", "since_ms", "until_ms"];
let lists = 0;

// A combobox in which nothing is chosen until an arrow key says so. Enter therefore still searches.
function offerHints(box) {
  const wantsPath = box.name === "_facet";
  const list = make("ul", { id: `hints-${lists++}`, class: "choices", role: "listbox", "aria-label": "Suggestions", tabindex: -1, hidden: "" });
  const combobox = { role: "combobox", autocomplete: "off", "aria-autocomplete": "list", "aria-controls": list.id, "aria-expanded": false };
  for (const [name, value] of Object.entries(combobox)) box.setAttribute(name, value);
  box.after(list);
  let timer, request, replaced;
  let active = -1;

  function highlight(index) {
    active = index;
    [...list.children].forEach((item, at) => item.setAttribute("aria-selected", at === active));
    const item = list.children[active];
    if (item) box.setAttribute("aria-activedescendant", item.id);
    else box.removeAttribute("aria-activedescendant");
    item?.scrollIntoView({ block: "nearest" });
  }

  function show(options) {
    clearTimeout(timer);
    request?.abort();
    list.replaceChildren(...options.map(({ text, note }, at) =>
      make("li", { id: `${list.id}-${at}`, role: "option", "data-text": text }, make("code", { class: "clip" }, text), make("span", { class: "muted" }, note))));
    list.hidden = !options.length;
    box.setAttribute("aria-expanded", !list.hidden);
    highlight(-1);
  }

  async function ask() {
    const typed = box.value.slice(0, box.selectionStart);
    const scope = [...new URLSearchParams(location.search)].filter(([name]) => HINT_SCOPE.includes(name));
    const isForThisPage = box.form.matches("[data-filters]") || wantsPath;
    request = new AbortController();
    try {
      const parameters = new URLSearchParams([["typed", typed], ...(isForThisPage ? scope : [])]);
      const { replaces, options } = await (await fetch(`${box.dataset.hints}?${parameters}`, request)).json();
      replaced = [typed.length - replaces.length, typed.length];
      show(wantsPath ? options.filter(({ text }) => /^(data|result)\..*:$/.test(text)) : options);
    } catch {} // Typing goes on without suggestions.
  }

  function accept({ dataset: { text } }) {
    const needsValue = text.endsWith(":");
    box.setRangeText(wantsPath ? text.slice(0, -1) : needsValue ? text : `${text} `, ...replaced, "end");
    show([]);
    if (wantsPath) box.form.requestSubmit();
    else if (needsValue) ask();
  }

  box.addEventListener("input", () => {
    show([]);
    if (/\S$/.test(box.value.slice(0, box.selectionStart))) timer = setTimeout(ask, HINT_DELAY_MS);
  });
  box.addEventListener("blur", () => show([]));
  box.addEventListener("click", () => show([]));
  box.addEventListener("keydown", (event) => {
    const { key } = event;
    const count = list.children.length;
    if (event.isComposing) return;
    if (key === "ArrowDown" && !count) { show([]); ask(); }
    else if (key === "ArrowDown") highlight((active + 1) % count);
    else if (key === "ArrowUp" && count) highlight((active < 1 ? count : active) - 1);
    else if (key === "Enter" && active >= 0) accept(list.children[active]);
    else if (key === "Escape" && count) show([]);
    else {
      if (["Enter", "ArrowLeft", "ArrowRight", "Home", "End"].includes(key)) show([]);
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  });
  list.addEventListener("mousedown", (event) => event.preventDefault()); // The box keeps the focus.
  list.addEventListener("click", ({ target }) => target.closest("li") && accept(target.closest("li")));
}

const offerAllHints = () => all("input[data-hints]:not([role])").forEach(offerHints);
offerAllHints();
document.addEventListener("matches", offerAllHints); // A long search has replaced its results.
document.addEventListener("refreshed", offerAllHints);

let menu = null;

function closeMenu() {
  menu?.previousElementSibling?.setAttribute("aria-expanded", "false");
  menu?.remove();
  menu = null;
}

function openMenu(link) {
  const { field, term } = link.dataset;
  const rest = new URL(link.href).searchParams.get("query").slice(0, -term.length);
  const search = (query, option) => {
    const url = new URL(link.href);
    if (query.trim()) url.searchParams.set("query", query.trim());
    else url.searchParams.delete("query");
    if (option && !url.searchParams.has(option, field)) url.searchParams.append(option, field);
    return url;
  };
  const choices = {
    "Only jobs with this value": search(rest + term),
    "Exclude this value": search(`${rest}-${term}`),
    "Count by this field": search(rest, "_facet"),
    "Show as a column": search(rest, "_column"),
  };
  const links = Object.entries(choices).map(([label, href]) => make("a", { href }, label));
  menu = make("div", { class: "choices", role: "group", "aria-label": term, popover: "manual" }, make("code", { class: "clip muted" }, term), ...links);
  link.after(menu);
  link.setAttribute("aria-expanded", "true");
  menu.showPopover();
  const { left, bottom } = link.getClientRects()[0];
  menu.style.left = `${scrollX + Math.max(8, Math.min(left, innerWidth - menu.offsetWidth - 24))}px`;
  menu.style.top = `${scrollY + bottom + 4}px`;
  links[0].focus();
}

document.addEventListener("click", (event) => {
  if (menu?.contains(event.target)) return;
  const link = event.target.closest("a.value");
  const wasOpen = link && menu === link.nextElementSibling && menu;
  closeMenu();
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!wasOpen && (event.detail === 0 || getSelection().isCollapsed)) openMenu(link);
});

document.addEventListener("focusin", ({ target }) => {
  if (menu && !menu.contains(target) && target !== menu.previousElementSibling) closeMenu();
});

document.addEventListener("keydown", (event) => {
  if (!menu) return;
  if (event.key === "Escape") {
    menu.previousElementSibling?.focus();
    closeMenu();
  } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    event.preventDefault();
    const links = all("a", menu);
    links.at((links.indexOf(event.target) + (event.key === "ArrowDown" ? 1 : -1)) % links.length).focus();
  }
});
