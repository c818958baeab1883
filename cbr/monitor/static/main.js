// Which view is shown, when it is refreshed, and the keys.

import { NeedsToken, json, listen } from "./api.js";
import { caseView } from "./case.js";
import { alertsView, casesView } from "./lists.js";
import { conformanceView, mapView, recordView } from "./overviews.js";
import { card, count, html, whenInFull } from "./parts.js";

const VIEWS = {
  cases: casesView,
  alerts: alertsView,
  map: mapView,
  conformance: conformanceView,
  record: recordView,
  case: caseView,
};
const $ = (selector) => document.querySelector(selector);
const links = [...document.querySelectorAll("nav a")];
let view, dirty, locked, busy = 0, shownAt = 0;

// A view is its `nodes`, a `load` that fills them, and the least `pause` between loads.
function route() {
  const [name, ...rest] = location.hash.slice(1).split("/");
  const chosen = Object.hasOwn(VIEWS, name) ? name : "cases";
  view = VIEWS[chosen](refresh, decodeURIComponent(rest.join("/")));
  for (const link of links) link.ariaCurrent = link.hash === `#${chosen}` ? "page" : null;
  locked = false;
  $("main").replaceChildren(...view.nodes);
  $("main").focus();
  refresh();
}

async function refresh() {
  busy += 1;
  dirty = false;
  const trouble = [];
  try {
    const unread = json("alerts", { query: { acknowledged: false, limit: 0 } });
    const [health, { total }] = await Promise.all([json("healthz"), unread]);
    $("#base").textContent = health.base;
    $("#clock").textContent = `${whenInFull(health.at)} · ${health.clock} clock · ${health.backend}`;
    Object.assign($("#unread"), { textContent: count(total), hidden: !total });
    if (health.error) trouble.push(`Cases cannot be judged: ${health.error}`);
    if (health.upkeep_error) trouble.push(`Upkeep fails: ${health.upkeep_error}`);
    for (const one of health.channels) if (!one.ok) trouble.push(`Channel ${one.name}: ${one.error}`);
    for (const one of health.set_aside.slice(0, 5)) trouble.push(`Case ${one.case} is set aside, as ${one.reason}`);
    for (const one of health.sources) if (!one.ok) trouble.push(`Source ${one.branch}: ${one.error}`);
    await view.load(health);
  } catch (error) {
    if (error instanceof NeedsToken) askForToken();
    else trouble.push(error instanceof TypeError ? "The monitor does not answer." : error.message);
  }
  if ($("#trouble").textContent !== trouble.join("")) {
    $("#trouble").replaceChildren(...trouble.map((text) => html("p", {}, text)));
  }
  busy -= 1;
  shownAt = performance.now();
}

function askForToken() {
  if (locked) return;
  locked = true;
  const input = html("input", { type: "password", required: true, pattern: "[!-~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value);
    route();
  };
  const fields = [html("label", {}, "Token ", input), html("button", { type: "submit" }, "Open")];
  $("main").replaceChildren(card("This monitor needs its token", html("form", { onsubmit }, fields)));
  input.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input, textarea, select");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const rows = [...document.querySelectorAll("main tbody tr")]
    .map((row) => row.querySelector("a, button"))
    .filter(Boolean);
  if (step && rows.length && (!typing || event.target.type === "search")) {
    const at = rows.findIndex((one) => one.closest("tr").contains(event.target));
    rows[Math.max(0, Math.min(rows.length - 1, at + step))].focus();
  } else if (event.key === "Escape" && typing) $("main").focus();
  else if (event.key === "Escape") location.hash = "cases";
  else if (event.key === "/" && !typing) $("input[type=search]")?.focus();
  else if (links[event.key - 1] && !typing) location.hash = links[event.key - 1].hash;
  else return;
  event.preventDefault();
}

addEventListener("hashchange", route);
addEventListener("keydown", onKey);
route();
listen(() => (dirty = true));
setInterval(() => {
  const rested = performance.now() - shownAt > view.pause;
  if (dirty && rested && !busy && !locked && !document.hidden) refresh();
}, 200);
