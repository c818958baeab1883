// Building blocks. Strings become text nodes and never markup, so names from logs stay text.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replace a node's content, and keep the keyboard on the control with the same key.
export function refill(node, ...children) {
  const focused = node.contains(document.activeElement);
  const key = document.activeElement.dataset.key;
  node.replaceChildren(...children.flat().filter(Boolean));
  const controls = [...node.querySelectorAll("[data-key]")];
  if (focused) (controls.find((one) => one.dataset.key === key) ?? controls[0])?.focus({ preventScroll: true });
}

export const card = (title, ...children) =>
  html("section", { class: "card" }, title && html("h2", {}, title), children);

export const faint = (text) => html("p", { class: "faint" }, text);
export const tile = (label, value, tone = "") => html("div", { class: `tile ${tone}` }, label, html("b", {}, value));
export const words = (name) => name.replace("_", " ");
export const pill = (name) => (name ? html("span", { class: `pill ${name}` }, words(name)) : "–");
export const caseHref = (id) => `#case/${encodeURIComponent(id)}`;
export const caseLink = (id, key = id) => html("a", { href: caseHref(id), "data-key": key }, id);

export function table(headers, rows, empty = "Nothing to show.") {
  if (!rows.length) return faint(empty);
  const head = html("tr", {}, headers.map((text) => html("th", { scope: "col" }, text)));
  const body = rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell ?? "–"))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

export function meter(share, tone = "") {
  if (share == null) return "–";
  const fill = html("span");
  fill.style.width = `${100 * share}%`;
  return html("span", { class: tone }, html("span", { class: "meter" }, fill), percent(share));
}

export function percent(share) {
  if (share == null) return "–";
  if (share > 0.99 && share < 1) return ">99%";
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`;
}

export function span(seconds) {
  if (seconds == null) return "–";
  const units = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? units[3];
  return `${+(seconds / size).toFixed(1)}${unit}`;
}

const format = (options) => (time) => (time ? new Date(time).toLocaleString(undefined, options) : "–");
const CLOCK = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
export const when = format(CLOCK);
export const whenInFull = format({ ...CLOCK, year: "numeric" });
export const day = format({ dateStyle: "medium", timeZone: "UTC" });
export const count = (number) => number.toLocaleString();
