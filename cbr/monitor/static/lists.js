// The open cases, and the alerts.

import { json } from "./api.js";
import { card, caseLink, count, html, meter, pill, refill, table, when, words } from "./parts.js";

const PAGE = 50;
const filter = { state: "", search: "", sla: "default", offset: 0 }; // outlives a visit to a case

function pager(place, total, refresh) {
  const button = (label, step, disabled) => {
    const onclick = () => refresh((place.offset = Math.max(0, place.offset + step)));
    return html("button", { onclick, disabled, "data-key": label }, label);
  };
  const range = total ? `${count(place.offset + 1)}–${count(Math.min(total, place.offset + PAGE))} of ` : "";
  return [
    html("span", { class: "faint" }, `${range}${count(total)} `),
    button("Previous", -PAGE, !place.offset),
    " ",
    button("Next", PAGE, place.offset + PAGE >= total),
  ];
}

export function casesView(refresh) {
  const choose = (change) => refresh(Object.assign(filter, change, { offset: 0 }));
  const [tiles, pages, list] = [html("div", { class: "tiles" }), html("div"), html("div")];
  const search = html("input", {
    type: "search",
    value: filter.search,
    placeholder: "Search by case or last step",
    "aria-label": "Search by case or last step",
    oninput: () => choose({ search: search.value }),
  });
  const stateTile = ([state, total]) => {
    const onclick = () => choose({ state: filter.state === state ? "" : state });
    const marks = { "aria-pressed": String(filter.state === state), "data-key": state };
    return html("button", { class: `tile ${state}`, onclick, ...marks }, words(state), html("b", {}, count(total)));
  };
  const slas = html("span");
  const slaChoice = (names) => {
    const options = names.map((name) => html("option", { selected: name === filter.sla }, name));
    const onchange = (event) => choose({ sla: event.target.value });
    return html("select", { "aria-label": "SLA", "data-key": "sla", onchange }, options);
  };
  const row = (shown) => (one) => [
    caseLink(one.case),
    ...shown.map((name) => one[name]),
    [pill(one.state), one.paused && html("span", { class: "faint" }, " paused")],
    meter(one.p_late, one.state),
    one.delay,
    when(one.due),
    when(one.expected_finish),
    one.finish_low && html("span", { class: "faint" }, `${when(one.finish_low)} to ${when(one.finish_high)}`),
    one.last_activity,
  ];
  const headers = ["State", "Chance of lateness", "Delay", "Due", "Expected finish", "80% range", "Last step"];

  async function load(health) {
    if (!(filter.sla in health.slas)) filter.sla = "default";
    const names = Object.keys(health.slas);
    if (slas.textContent !== names.join("") && names.length > 1) refill(slas, slaChoice(names));
    const asked = JSON.stringify(filter);
    const { total, cases } = await json("cases", { query: { ...filter, limit: PAGE } });
    if (asked !== JSON.stringify(filter)) return; // a newer request is on its way
    if (filter.offset && !cases.length) return choose({});
    refill(tiles, Object.entries(health.slas[filter.sla]).map(stateTile));
    refill(pages, pager(filter, total, refresh));
    refill(list, table(["Case", ...health.shown, ...headers], cases.map(row(health.shown)), "No open case matches."));
  }
  return { nodes: [tiles, card(null, html("div", { class: "bar" }, search, slas, pages), list)], load, pause: 700 };
}

export function alertsView(refresh) {
  const [place, pages, list] = [{ offset: 0 }, html("div"), html("div")];
  let newest;
  const oninput = () => localStorage.setItem("name", name.value);
  const name = html("input", { placeholder: "Your name", "aria-label": "Your name", maxlength: 200, oninput });
  name.value = localStorage.getItem("name") ?? "";
  const acknowledge = (id, earlier) =>
    json(`alerts/${id}/ack`, { method: "POST", query: { earlier, by: name.value } }).finally(refresh);
  const all = html("button", { onclick: () => newest && acknowledge(newest, true) }, "Acknowledge all");
  const row = (one) => [
    when(one.at),
    pill(one.kind),
    one.case && caseLink(one.case, `case ${one.id}`),
    one.message,
    one.acknowledged
      ? html("span", { class: "faint" }, one.acknowledged_by ? `acknowledged by ${one.acknowledged_by}` : "acknowledged")
      : html("button", { onclick: () => acknowledge(one.id, false), "data-key": one.id }, "Acknowledge"),
  ];

  async function load() {
    const { total, alerts } = await json("alerts", { query: { ...place, limit: PAGE } });
    newest = alerts[0]?.id;
    refill(pages, pager(place, total, refresh));
    refill(list, table(["Raised", "Kind", "Case", "What", ""], alerts.map(row), "No alerts yet."));
  }
  return { nodes: [card(null, html("div", { class: "bar" }, all, name, pages), list)], load, pause: 700 };
}
