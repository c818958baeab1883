// The list of open cases, and the search among the others.

import { address, choose, href } from "../address.js";
import { json, request } from "../api.js";
import { PAGE, choice, offsetIn, pager, searchBox, select, slaChoice } from "../controls.js";
import { count, fromNow } from "../format.js";
import { aside, button, card, caseLink, faint, html, link, meter, pill, refill, table, tell, time } from "../parts.js";
import { noOpenCases } from "./outlook.js";

const AMONG = [["", "open"], ["finished", "finished"], ["corrected", "corrected"], ["barred", "barred"], ["noted", "with a note"]];
const STATES = [
  ["", "any"], ["at_risk", "at risk"], ["overdue,dormant", "overdue"], ["dormant", "dormant"],
  ["no_estimate", "no estimate"], ["on_track", "on track"], ["at_risk,no_estimate,on_track", "not yet overdue"],
];
const CHANCES = [["", "any"], ...[20, 50, 80, 90].map((least) => [String(least / 100), `${least}% or more`])];
const DUE = [["", "any time"], ["1h", "1 hour"], ["4h", "4 hours"], ["1d", "24 hours"], ["2d", "2 days"], ["7d", "7 days"]];
const FILTERS = ["search", "state", "min_p_late", "due_within", "where"];
const FEW = 10; // finished cases under the open ones

const asked = (query) => Object.fromEntries([...FILTERS, "sla", "sort", "show"].map((name) => [name, query[name]]));

// A header sorts one way, then the other, and then gives back the order of urgency.
function header(label, field, sort, first = field) {
  const second = first === field ? `-${field}` : field;
  const order = sort === field ? "ascending" : sort === `-${field}` && "descending";
  const next = sort === first ? second : sort === second ? "" : first;
  const control = button(label, () => choose({ sort: next }), { "data-key": `sort ${field}` });
  return html("th", { scope: "col", "aria-sort": order, "data-label": label }, control);
}

function openTable({ cases, shown, at }, query) {
  const columns = [
    ["Case", "case", (one) => caseLink(one.case, one.sla)],
    ...(query.sla === "all" ? [["SLA", "sla", (one) => one.sla]] : []),
    ...shown.map((name) => [name.replace(/^case:/, ""), name, (one) => one[name]]),
    ["State", "state", (one) => [pill(one.state), one.paused && aside(" paused")]],
    ["Chance of lateness", "p_late", (one) => meter(one.p_late, one.state), "-p_late"],
    ["Delay", "delay", (one) => one.delay, "-delay"],
    ["Due", "due", (one) => one.due && [time(one.due), faint(fromNow(one.due, at))]],
    ["Expected finish", "expected_finish", (one) => one.expected_finish && [time(one.expected_finish), faint(fromNow(one.expected_finish, at))]],
    ["Last step", "last_activity", (one) => [one.last_activity, faint(fromNow(one.last_event, at))]],
  ];
  const headers = columns.map(([label, field, , first]) => header(label, field, query.sort, first));
  return table(headers, cases.map((one) => columns.map(([, , cell]) => cell(one))));
}

function foundTable(cases) {
  const row = ({ revision, ...one }) => [
    caseLink(one.case),
    [one.finished ? pill("finished") : "open", " ", revision.barred && pill("barred")],
    time(one.started),
    [one.last_activity, faint(time(one.last_event))],
    revision.delay,
    revision.note?.replace(/(?<=^.{200}).+/su, "…"),
  ];
  return table(["Case", "State", "Started", "Last step", "Corrected to", "Note"], cases.map(row));
}

// One condition on the team has a list to choose from; any other shows as a button that lifts it.
function whereControls(query, team, values) {
  const where = query.where ?? [];
  const own = where.find((one) => one.startsWith(`${team}=`)) ?? "";
  const without = (gone) => (address().query.where ?? []).filter((one) => one !== gone);
  const options = [["", "any"], ...values.map((value) => [`${team}=${value}`, value || "(none)"])];
  if (!options.some(([value]) => value === own)) options.push([own, own.slice(team.length + 1) || "(none)"]);
  const lift = (one) => button(`${one} ✕`, () => choose({ where: without(one) }), { "aria-label": `Remove the filter ${one}` });
  return [
    team && select(team.replace(/^case:/, ""), options, own, (value) => ({ where: [...without(own), value].filter(Boolean) })),
    where.filter((one) => one !== own).map(lift),
  ];
}

function columnBoxes(columns, shown) {
  const toggle = (name) => () => {
    const others = shown.filter((one) => one !== name);
    const show = shown.includes(name) ? others : [...shown, name];
    const sort = address().query.sort?.replace(/^-/, "") === name ? { sort: "" } : {};
    choose({ show: show.length ? show : [""], ...sort });
  };
  const box = (name) => html("input", { type: "checkbox", checked: shown.includes(name), onchange: toggle(name), "data-key": `show ${name}` });
  return columns.map((name) => html("label", {}, box(name), " ", name));
}

async function download() {
  try {
    const file = await (await request("cases.csv", { query: asked(address().query) })).blob();
    const saving = html("a", { href: URL.createObjectURL(file), download: "cases.csv" });
    saving.click();
    URL.revokeObjectURL(saving.href);
  } catch (error) {
    tell(`Not downloaded: ${error.message}.`);
  }
}

export function casesScreen() {
  const [filters, pages, boxes] = ["contents", "bar end", "bar"].map((name) => html("div", { class: name }));
  const [list, others, search] = [html("div"), html("div", { class: "cards" }), searchBox("Case, step or column")];
  const more = html("details", {}, html("summary", {}, "Columns"), boxes);
  const tools = html("div", { class: "contents" }, button("Download CSV", download), more);
  const among = () => choice("Cases", "among", AMONG);

  async function loadOthers(query) {
    const found = await json("search", { query: { search: query.search, among: query.among, offset: offsetIn(query), limit: PAGE } });
    const none = query.search
      ? faint("No such case has that in its id or note. ", link(href("cases", { among: query.among }), "Clear the search"), ".")
      : faint(query.among === "finished" ? "No case has finished yet. Load past ones with cbr load." : "There is none yet. To correct, bar or note a case, open its page.");
    return () => {
      tools.hidden = true;
      refill(filters, among());
      refill(pages, pager(query, found.total));
      refill(list, found.total ? foundTable(found.cases) : none);
      refill(others);
    };
  }

  async function load(query, health) {
    search.follow();
    if (query.among) return loadOthers(query);
    const [page, { columns, team, values }, finished] = await Promise.all([
      json("cases", { query: { ...asked(query), offset: offsetIn(query), limit: PAGE } }),
      json("columns", { query: { by: query.by } }),
      query.search?.trim() && json("search", { query: { search: query.search, limit: FEW } }),
    ]);
    const none = FILTERS.some((name) => query[name])
      ? faint("No open case matches. ", link(href("cases", { sla: query.sla, show: query.show }), "Clear the filters"), ".")
      : noOpenCases();
    const rest = finished?.total > FEW && faint(link(href("cases", { among: "finished", search: query.search }), `See all ${count(finished.total)}`));
    return () => {
      tools.hidden = false;
      refill(
        filters, among(), whereControls(query, query.by ?? team, values), slaChoice(health, "default"), choice("State", "state", STATES),
        choice("Chance", "min_p_late", CHANCES), choice("Due within", "due_within", DUE),
      );
      refill(boxes, columnBoxes(columns, page.shown));
      refill(pages, pager(query, page.total));
      refill(list, page.total ? openTable(page, query) : none);
      refill(others, finished?.total > 0 && card("Finished cases that match", foundTable(finished.cases), rest));
    };
  }
  const bars = [html("div", { class: "bar" }, search.node, filters), html("div", { class: "bar" }, tools, pages)];
  return { title: "Cases", nodes: [card(null, bars, list), others], load, pause: 700 };
}
