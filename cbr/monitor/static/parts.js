// Building blocks. Strings become text nodes and never markup, so names from logs stay text.

import { caseHref } from "./address.js";
import { noteBy, percent, when, words } from "./format.js";

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const keyed = (node, key) => [...node.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key);

// Replace a node's content if it differs, and keep the keyboard on the control with the same key.
export function refill(node, ...children) {
  const fresh = filled(node.cloneNode(), {}, children);
  if (fresh.isEqualNode(node)) return;
  const focused = node.contains(document.activeElement) && document.activeElement;
  const scrolled = [...node.querySelectorAll(".scrolls")].map((one) => one.scrollLeft);
  node.replaceChildren(...fresh.childNodes);
  node.querySelectorAll(".scrolls").forEach((one, i) => (one.scrollLeft = scrolled[i] ?? 0));
  if (!focused) return;
  const same = keyed(node, focused.dataset.key);
  (same && !same.disabled ? same : node.closest("[tabindex]"))?.focus({ preventScroll: true });
}

// What became of something that the user did. It stays until she goes on.
export const tell = (text) => refill(document.querySelector("#told"), text && html("p", {}, text));

export const card = (title, ...children) =>
  html("section", { class: "card", tabindex: -1 }, title && html("h2", {}, title), children);

export const faint = (...children) => html("p", { class: "faint" }, children);
export const aside = (...children) => html("span", { class: "faint" }, children);
export const code = (text) => html("code", {}, text);
export const time = (value) => (value ? html("time", { datetime: value }, when(value)) : "–");
export const link = (href, text, key = href) => html("a", { href, "data-key": key }, text);
export const button = (label, onclick, more = {}) => html("button", { type: "button", onclick, "data-key": label, ...more }, label);
export const pill = (name, text) => (name ? html("span", { class: `pill ${name}` }, text ?? words(name)) : "–");
export const terms = (pairs) => html("dl", {}, pairs.map(([term, text]) => [html("dt", {}, term), html("dd", {}, text)]));

export const caseLink = (id, sla, key = `${sla} ${id}`) =>
  html("a", { href: caseHref(id, sla), class: "id", title: id.length > 30 && id, "data-key": key }, id);

export const noteCell = (note, name) => note && [note.replace(/(?<=^.{200}).+/su, "…"), name && faint(noteBy(name))];

export const tile = (label, value, { tone = "", note, href } = {}) =>
  html(href ? "a" : "div", { class: `tile ${tone}`, href, "data-key": href }, label, html("b", {}, value), note);

// A header is its text, or a `th` with `data-label`. On a phone the rows become blocks, unless `wide`.
export function table(headers, rows, { wide } = {}) {
  const head = headers.map((one) => (one.nodeType ? one : html("th", { scope: "col" }, one)));
  const label = (i) => head[i].dataset.label ?? head[i].textContent;
  const body = rows.map((cells) => html("tr", {}, cells.map((cell, i) => html("td", { "data-label": label(i) }, html("div", {}, cell ?? "–")))));
  const whole = html("table", { class: !wide && "stacks" }, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body));
  return html("div", { class: "scrolls", tabindex: 0, "data-key": `table ${label(0)}` }, whole);
}

// A count that leads to its cases. `what` completes it for a screen reader.
export const figure = (number, what, href, tone = "") =>
  number === "0" ? aside("0") : html("a", { href, class: `figure ${tone}`, "data-key": `${href} ${what}`, "aria-label": `${number} ${what}` }, number);

export function meter(share, tone = "") {
  if (share == null) return "–";
  const fill = html("span");
  fill.style.width = `${Math.round(100 * share)}%`;
  return html("span", { class: `whole ${tone}` }, html("span", { class: "meter" }, fill), percent(share));
}
