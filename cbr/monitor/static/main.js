// Which screen is shown, when it is refreshed, and the keys.

import { address } from "./address.js";
import { Refusal, json } from "./api.js";
import { caseScreen } from "./case/case.js";
import { ZONE, count, sentence, when } from "./format.js";
import { button, html, keyed, link, refill, tell } from "./parts.js";
import { alertsScreen } from "./screens/alerts.js";
import { casesScreen } from "./screens/cases.js";
import { conformanceScreen } from "./screens/conformance.js";
import { mapScreen } from "./screens/map.js";
import { outlookScreen } from "./screens/outlook.js";
import { planScreen } from "./plan/plan.js";
import { recordScreen } from "./screens/record.js";
import { reportScreen } from "./screens/report.js";
import { showUser, signInForm, user } from "./session.js";

// A screen has a `title`, its `nodes`, the least `pause` between loads, and a `load`, which fetches
// what the address asks for and gives the function that draws it.
const SCREENS = {
  outlook: outlookScreen,
  cases: casesScreen,
  alerts: alertsScreen,
  map: mapScreen,
  conformance: conformanceScreen,
  record: recordScreen,
  report: reportScreen,
  plan: planScreen,
  case: caseScreen,
};
// A browser has six connections to a host for all its tabs, so the page asks, and holds no stream.
const POLL_MS = 1000;
const TOUCH_MS = 4000;
const REST = 4; // after a load, as a multiple of the time that it took
const $ = (selector) => document.querySelector(selector);
const links = [...document.querySelectorAll("nav a")];
const places = new Map(); // for each address that was left, the scroll and the focus
let screen, path, list = "#cases", locked, drawn, newest = 0, busy = 0, dueAt = 0, touchedAt = -Infinity;

function route(event) {
  if (event) places.set(new URL(event.oldURL).hash, { top: scrollY, key: document.activeElement.dataset.key });
  const { screen: named, id } = address();
  const name = Object.hasOwn(SCREENS, named) ? named : "outlook";
  const moved = locked || path !== `${name}/${id}`;
  if (moved) {
    [screen, path, locked] = [SCREENS[name](refresh, id, list), `${name}/${id}`, false];
    for (const one of links) one.ariaCurrent = one.hash === `#${name}` ? "page" : null;
    document.title = `${screen.title} · cbr monitor`;
    $("main").replaceChildren(...screen.nodes);
    if (!$("h1")) $("main").prepend(html("h1", { class: "unseen" }, screen.title));
    $("main").focus();
    scrollTo(0, 0);
  }
  if (!drawn) refill($("#trouble")); // an error was about the address before
  if (moved || !drawn) $("#loading").hidden = false;
  if (name !== "case") list = location.hash || "#outlook";
  const place = moved && places.get(location.hash);
  tell("");
  refresh().then((shown) => {
    if (!shown || !place) return;
    keyed($("main"), place.key)?.focus({ preventScroll: true });
    scrollTo(0, place.top);
  });
}

// Whether the user may be aiming at a row, which must then stay where it is.
const aiming = () =>
  $("main :is(tbody, .timelines, .urgent ul):hover a, main tbody:hover button, main :is(tbody, .urgent) :focus-visible") ||
  performance.now() - touchedAt < TOUCH_MS;

// What the user has asked for is drawn at once; what comes by itself waits while she aims.
async function refresh({ asked = true } = {}) {
  const [number, began] = [++newest, performance.now()];
  busy += 1;
  if (asked) $("main").ariaBusy = true;
  try {
    const unread = json("alerts", { query: { acknowledged: false, limit: 0 } });
    const [session, health, { total }] = await Promise.all([json("session"), json("healthz"), unread]);
    if (number !== newest) return false;
    if (!session.access || !health.slas) throw new Refusal(401, "sign in"); // the session changed between the requests
    Object.assign(user, session);
    showUser($("#user"), refresh);
    $("#base").textContent = health.base;
    $("#clock").textContent = `${when(health.at)} · ${ZONE}${health.clock === "events" ? " · the events' clock" : ""}`;
    Object.assign($("#unread"), { textContent: count(total), hidden: !total });
    const state = JSON.stringify([health.version, health.at, health.alerts, total, user]);
    const wanted = asked || (state !== drawn && began >= dueAt);
    const draw = wanted && (asked || !aiming()) && (await screen.load(address().query, health));
    if (number !== newest) return false;
    const held = !asked && aiming();
    $("#held").hidden = !held || state === drawn;
    if (!held && (draw || drawn)) refill($("#trouble"), troubles(health).map((text) => html("p", {}, text)));
    if (held || !draw) return false;
    $("#loading").hidden = true;
    draw();
    [drawn, dueAt] = [state, performance.now() + Math.max(screen.pause, REST * (performance.now() - began))];
    return true;
  } catch (error) {
    if (number === newest) await fail(error);
  } finally {
    busy -= 1;
    $("main").ariaBusy = busy > 0 && $("main").ariaBusy === "true";
  }
}

function troubles(health) {
  return [
    health.error && `Cases cannot be scored: ${health.error}`,
    health.upkeep_error && `Upkeep fails: ${health.upkeep_error}`,
    health.advice,
    ...health.channels.map((one) => !one.ok && `Channel ${one.name}: ${one.error}`),
    ...health.set_aside.slice(0, 5).map((one) => `Case ${one.case} is set aside, as ${one.reason}`),
    ...health.sources.map((one) => !one.ok && `Source ${one.branch}: ${one.error}`),
  ].filter(Boolean);
}

function fail(error) {
  drawn = undefined;
  $("#loading").hidden = true;
  if (error.status === 401) return askToSignIn();
  const { screen: name, id } = address();
  const way = id ? link(`#cases?${new URLSearchParams({ search: id })}`, "Search for it") : link(`#${name}`, "Start afresh");
  refill($("#trouble"), html("p", {}, sentence(error.message), " ", [404, 422].includes(error.status) && way));
  if (error.status === undefined) throw error;
}

// A trusted proxy may know the user's name already.
async function askToSignIn() {
  const session = await json("session").catch(() => ({}));
  if (locked || session.access) return;
  Object.assign(user, { access: null, name: session.name });
  locked = true;
  const form = signInForm(route);
  for (const selector of ["#trouble", "#base", "#clock", "#user"]) refill($(selector));
  $("#unread").hidden = $("#held").hidden = true;
  document.title = "Sign in · cbr monitor";
  $("main").replaceChildren(form.node);
  form.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input, textarea, select");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const rows = [...document.querySelectorAll("main tbody tr")].map((row) => row.querySelector("a, button")).filter(Boolean);
  if (step && rows.length && (!typing || event.target.type === "search")) {
    const at = rows.findIndex((one) => one.closest("tr").contains(event.target));
    rows[Math.max(0, Math.min(rows.length - 1, at + step))].focus();
  } else if (event.key === "Escape" && typing) $("main").focus();
  else if (event.key === "Escape") location.hash = list;
  else if (event.key === "/" && !typing && $("#search")) $("#search").focus();
  else if (links[event.key - 1] && !typing) location.hash = links[event.key - 1].hash;
  else return;
  event.preventDefault();
}

// Someone may have signed in on another tab.
async function checkSession() {
  const session = await json("session").catch(() => ({}));
  if (session.access && locked) route();
}

const poll = () => !busy && !document.hidden && (locked ? checkSession() : refresh({ asked: false }));
let width = innerWidth;

history.scrollRestoration = "manual";
$("#held").append("Rows hold still while you are on them. ", button("Show the latest", () => refresh()));
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
addEventListener("touchstart", () => (touchedAt = performance.now()));
addEventListener("resize", () => width !== (width = innerWidth) && (drawn = dueAt = 0)); // charts fit their place
document.addEventListener("visibilitychange", poll);
setInterval(poll, POLL_MS);
route();
