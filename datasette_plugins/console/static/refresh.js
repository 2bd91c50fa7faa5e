// A page of what is going on now reads itself again, but only while someone can see it.

const EVERY_MS = 30_000;
const part = document.querySelector("[data-refreshes]");
let readAt = Date.now();
let isReading = false;

// Replacing the page would take these away from under the reader's hands.
const isInUse = () =>
  !getSelection().isCollapsed || part.querySelector(".popover[open], .selection, :is(input, textarea, select):focus") ||
  [...part.querySelectorAll("input[type=search]")].some((box) => box.value !== box.defaultValue);

async function refresh() {
  if (document.hidden || isReading || Date.now() - readAt < EVERY_MS || isInUse()) return;
  isReading = true;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(EVERY_MS) });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById(part.id);
    const nodes = [...fresh.childNodes]; // It throws for a page of an error or a login.
    if (isInUse()) return;
    const focused = part.querySelector("a:focus")?.getAttribute("href");
    const opened = [...part.querySelectorAll("details")].map((details) => details.open);
    part.replaceChildren(...nodes);
    part.classList.remove("stale");
    part.querySelectorAll("details").forEach((details, place) => (details.open ||= opened[place]));
    [...part.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
    document.dispatchEvent(new Event("refreshed"));
  } catch {
    if (!part.matches(".stale")) {
      const textContent = "This page could not be refreshed, so it is out of date. Reload it to see why.";
      part.prepend(Object.assign(document.createElement("p"), { className: "message-warning", role: "alert", textContent }));
    }
    part.classList.add("stale");
  } finally {
    isReading = false;
    readAt = Date.now();
  }
}

if (part) {
  setInterval(refresh, 1000);
  document.addEventListener("visibilitychange", refresh);
}
