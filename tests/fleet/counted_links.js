// Runs in a page of the console. It visits each of `starts` and one page of every other path that
// they lead to, follows each link that stands for a number, and counts the rows behind it.
async (starts) => {
  const NUMBER = /^(?:All |And )?([\d,]+)(?: (?!(?:ms|s|min|h|d)\b)[a-z ]+)?$/;
  const LISTS = ["Results", "Attempts", "Error groups", "Unfinished jobs"];
  const NO_PAGE = /^\/(history|v1|-|static|queues|queue\/jobs|job\/live|console\.)/;
  const text = (element) => element?.textContent.trim().replace(/\s+/g, " ") ?? "";
  const number = (element) => {
    const found = text(element).match(NUMBER);
    return found ? Number(found[1].replaceAll(",", "")) : null;
  };

  const loaded = new Map();
  function load(url) {
    if (!loaded.has(url)) loaded.set(url, fetch(url).then(async (reply) => {
      if (!reply.ok) throw new Error(`${url} gave ${reply.status}`);
      return new DOMParser().parseFromString(await reply.text(), "text/html");
    }));
    return loaded.get(url);
  }

  function promised(link) {
    if (link.matches("svg a")) {
      const counts = [...text(link.querySelector("title")).matchAll(/([\d,]+) (?:completed|failed|recovered|finished)/g)];
      return link.querySelector(".bar") && counts.reduce((sum, [, count]) => sum + Number(count.replaceAll(",", "")), 0);
    }
    if (link.matches(".figures a")) return number(link.querySelector("strong"));
    if (link.matches(".facet")) return number(link.querySelector(".number"));
    if (link.matches(".mono, .context, .value")) return null;
    // A table that counts by queue, name or worker links the label, and has the number beside it.
    if (link.matches(":is([aria-label=Names], [aria-label=Workers], .names) td:first-child a")) {
      return number(link.closest("tr").querySelector(".number"));
    }
    const shown = text(link).startsWith("And ") ? link.closest("section").querySelectorAll("tbody tr").length : 0;
    return number(link) === null ? null : number(link) + shown;
  }

  async function listed(url) {
    const page = await load(url);
    const dropped = page.querySelector("[aria-label='Dropped jobs'] p");
    if (dropped) return text(dropped).split(", ").length;
    const list = LISTS.map((label) => page.querySelector(`section[aria-label='${label}']`)).find(Boolean);
    if (!list) throw new Error(`${url} has no list`);
    const next = list.querySelector("a[rel=next]");
    return list.querySelectorAll("[data-row]").length + (next ? await listed(next.getAttribute("href")) : 0);
  }

  const pages = [...starts];
  const paths = new Set(starts.map((url) => url.split("?")[0]));
  const links = [];
  for (const page of pages) {
    for (const link of (await load(page)).querySelectorAll("a[href^='/']")) {
      const url = link.getAttribute("href");
      const path = url.split("?")[0];
      if (NO_PAGE.test(path)) continue;
      if (!paths.has(path)) {
        paths.add(path);
        pages.push(url);
      }
      // A facet that is chosen leads back to the list without it.
      const promise = link.closest("main") && !link.matches("[aria-current]") ? promised(link) : null;
      if (promise !== null) links.push({ page, url, promised: promise, listed: await listed(url) });
    }
  }
  return { links, paths: [...paths] };
}
