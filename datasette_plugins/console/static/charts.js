// Charts over time: the values under the pointer, and dragging over a time to open its jobs.
// Without it, the browser shows a step's values after a pause, and a click opens that step.

const LEAST_DRAG_PX = 6;
const overlay = (chart, className) =>
  chart.parentElement.appendChild(Object.assign(document.createElement("div"), { className }));

document.addEventListener("pointerover", ({ target, clientX, pointerType }) => {
  const link = target.closest(".chart a");
  const title = link?.querySelector("title");
  if (!title || pointerType === "touch") return;
  const chart = link.closest(".chart");
  const tip = overlay(chart, "tip");
  tip.textContent = title.textContent;
  const plot = chart.parentElement.getBoundingClientRect();
  const left = clientX - plot.left - tip.offsetWidth / 2;
  tip.style.left = `${Math.max(0, Math.min(left, plot.width - tip.offsetWidth))}px`;
  title.remove(); // Or the browser would show it too.
  link.addEventListener("pointerleave", () => { link.prepend(title); tip.remove(); }, { once: true });
});

document.addEventListener("dragstart", (event) => event.target.closest?.(".chart") && event.preventDefault());

document.addEventListener("pointerdown", (down) => {
  const chart = down.target.closest(".chart");
  if (!chart || down.button !== 0) return;
  const box = chart.getBoundingClientRect();
  const [start, step, steps] = ["start", "step", "steps"].map((name) => +chart.dataset[name]);
  const stepAt = (x) => Math.max(0, Math.min(steps - 1, Math.floor(((x - box.left) / box.width) * steps)));
  const dragging = new AbortController();
  const on = (name, listener) => document.addEventListener(name, listener, { signal: dragging.signal });
  let selection, first, end;
  const stop = () => { dragging.abort(); selection?.remove(); };

  on("pointermove", ({ clientX }) => {
    if (!selection && Math.abs(clientX - down.clientX) < LEAST_DRAG_PX) return;
    selection ??= overlay(chart, "selection");
    first = stepAt(Math.min(clientX, down.clientX));
    end = stepAt(Math.max(clientX, down.clientX)) + 1;
    const plot = chart.parentElement.getBoundingClientRect();
    Object.assign(selection.style, {
      left: `${box.left - plot.left + (first / steps) * box.width}px`,
      width: `${((end - first) / steps) * box.width}px`,
      top: `${box.top - plot.top}px`,
      height: `${box.height}px`,
    });
  });
  on("pointercancel", stop);
  on("keydown", ({ key }) => key === "Escape" && stop());
  on("pointerup", () => {
    stop();
    if (!selection) return;
    // A drag within one step ends in a click on that step's link.
    chart.addEventListener("click", (click) => click.preventDefault(), { once: true });
    const url = new URL(chart.dataset.jobs, location);
    url.searchParams.set("since_ms", start + first * step);
    url.searchParams.set("until_ms", start + end * step);
    location.assign(url);
  });
});
