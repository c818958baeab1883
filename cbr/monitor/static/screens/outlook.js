// The morning screen: for each SLA and team, what is open, overdue and about to breach.

import { href } from "../address.js";
import { json } from "../api.js";
import { choice, groupChoice, groupIn } from "../controls.js";
import { about, count, percent, sentence, when } from "../format.js";
import { aside, card, code, faint, figure, html, link, pill, refill, svg, table, terms, tile } from "../parts.js";
import { ticketsHref } from "./tickets.js";

const WITHIN = [["4h", "4 hours"], ["1d", "24 hours"], ["2d", "2 days"], ["7d", "7 days"], ["14d", "14 days"], ["28d", "28 days"]];
const NEWS = [["opened", "opened"], ["at_risk", "newly at risk"], ["overdue", "newly overdue"]];
const LATELY_MS = 28 * 86400e3;

export const noOpenCases = () =>
  faint(
    "No case is open. Send events to ", code("POST /events"), ", follow an export with ", code("cbr serve --follow FILE"),
    ", or load one with ", code("cbr load"), ". ", link("#cases?among=finished", "See the finished cases"), ".",
  );

const sum = (rows, countOf) => rows.reduce((total, row) => total + countOf(row), 0);
const overdue = (row) => row.overdue + row.dormant;
const decided = (row) => row.met + row.breached;
const lastWeek = (row) => row.trend.at(-1) - row.trend.at(-8);
const change = (more) => (more ? `${count(Math.abs(more))} ${more > 0 ? "more" : "fewer"} than a week ago` : "as many as a week ago");

function sparkline(counts) {
  const most = Math.max(1, ...counts);
  const points = counts.map((n, day) => `${2 + (86 * day) / (counts.length - 1)},${22 - (20 * n) / most}`);
  const label = `Open cases in the last four weeks: from ${counts[0]} to ${counts.at(-1)}`;
  return svg("svg", { class: "spark", viewBox: "0 0 90 24", role: "img", "aria-label": label }, svg("polyline", { points: points.join(" ") }));
}

function slaCard(title, rows, { by, within, where = [] }, now) {
  const breaching = { state: "at_risk,on_track", due_within: within, sort: "-p_late" };
  // Conditions on one column are alternatives, so a row's own replaces the others.
  const conditions = (row) => (row && by ? [...where.filter((text) => !text.toLowerCase().startsWith(`${by.toLowerCase()}=`)), `${by}=${row.group ?? ""}`] : where);
  const cases = (row, more) => href("cases", { sla: rows[0].sla, by, where: conditions(row), ...more });
  const lately = (row) => ticketsHref("decided", { sla: rows[0].sla, by, where: conditions(row), since: new Date(new Date(now) - LATELY_MS).toISOString() });
  const linked = (row, number, what, more, tone) => figure(number, what, cases(row, more), tone);
  const news = (row) => {
    const links = NEWS.filter(([kind]) => row.new[kind]).map(([kind, text]) => link(cases(row, { new: kind }), `${count(row.new[kind])} ${text}`));
    return links.length ? html("span", { class: "news" }, links) : aside("nothing");
  };
  const name = (row) => (by ? (row.group ?? "(none)") : "All cases");
  const noEstimate = sum(rows, (row) => row.no_estimate);
  const hasNew = rows.some((row) => row.expected_new_late != null);
  const [atMost, atLeast] = rows.every((row) => row.exact) ? ["", ""] : ["at most ", "at least "];
  const cells = (row) => [
    [link(cases(row), name(row)), " ", row.bottleneck && pill("bottleneck", row.bottleneck.includes("backing up:") ? "backing up" : "slowed")],
    [linked(row, count(row.open), "open", {}, ""), row.paused > 0 && aside(` (${count(row.paused)} paused)`)],
    [atMost, linked(row, count(overdue(row)), "overdue", { state: "overdue,dormant" }, "overdue")],
    linked(row, count(row.at_risk), "at risk", { state: "at_risk" }, "at_risk"),
    ...(noEstimate ? [linked(row, count(row.no_estimate), "with no estimate", { state: "no_estimate" }, "")] : []),
    [linked(row, about(row.expected_late), "expected to breach", breaching, ""), row.high > 0 && aside(` (${count(row.low)} to ${count(row.high)})`)],
    ...(hasNew ? [row.expected_new_late == null ? null : html("span", { class: "figure plain" }, about(row.expected_new_late))] : []),
    [sparkline(row.trend), faint(change(lastWeek(row)))],
    news(row),
    decided(row) ? [atLeast, figure(percent(row.met_share), "met lately", lately(row)), aside(` of ${count(decided(row))}`)] : "–",
  ];
  const [late, risky, met, counted] = [overdue, (row) => row.at_risk, (row) => row.met, decided].map((countOf) => sum(rows, countOf));
  const ahead = `within ${Object.fromEntries(WITHIN)[within] ?? within}`;
  const tiles = [
    tile("Open", count(sum(rows, (row) => row.open)), { href: cases(), note: change(sum(rows, lastWeek)) }),
    tile("Overdue", atMost + count(late), { href: cases(null, { state: "overdue,dormant" }), tone: late ? "overdue" : "", note: "past the deadline" }),
    tile("At risk", count(risky), { href: cases(null, { state: "at_risk" }), tone: risky ? "at_risk" : "", note: "likelier late than not" }),
    noEstimate > 0 && tile("No estimate", count(noEstimate), { href: cases(null, { state: "no_estimate" }), note: "may be late or not" }),
    tile("Expected to breach", about(sum(rows, (row) => row.expected_late)), { href: cases(null, breaching), note: `open now, ${ahead}` }),
    hasNew && tile("From new cases", about(sum(rows, (row) => row.expected_new_late ?? 0)), { href: href("plan", { sla: rows[0].sla }), note: `more breaches ${ahead}` }),
    tile("New since yesterday", count(sum(rows, (row) => row.new.any)), { href: cases(null, { new: "any" }), note: `since ${when(rows[0].new_since)}` }),
    tile("Met lately", (counted ? atLeast : "") + percent(counted ? met / counted : null), { href: lately(), note: `${count(met)} of ${count(counted)} in four weeks` }),
  ];
  const queues = rows.filter((row) => row.bottleneck).map((row) =>
    html("p", { class: "warning" }, link(cases(row), name(row), `queue ${cases(row)}`), ": ", sentence(row.bottleneck)),
  );
  const headers = [by || "Cases", "Open", "Overdue", "At risk", ...(noEstimate ? ["No estimate"] : []), "Expected to breach", ...(hasNew ? ["From new cases"] : []), "Trend", "New since yesterday", "Met lately"];
  return card(title, html("div", { class: "tiles" }, tiles), queues, table(headers, rows.map(cells)));
}

export function outlookScreen() {
  const [controls, cards] = [html("div", { class: "bar" }), html("div", { class: "cards" })];
  async function load(query, health) {
    const { columns, team } = await json("columns");
    const [by, within] = [groupIn(query, team), query.within ?? "7d"];
    const rows = await json("outlook", { query: { by, within, sla: query.sla ?? "all", where: query.where, trend: true } });
    const slas = Map.groupBy(rows, (row) => row.sla);
    const title = (sla) => (Object.keys(health.slas).length > 1 ? `SLA: ${sla}` : null);
    return () => {
      refill(controls, groupChoice(columns, team), choice("Looking ahead", "within", WITHIN, "7d"));
      const none = !rows.some((row) => row.open) && card(null, noOpenCases());
      refill(cards, none, [...slas].map(([sla, own]) => slaCard(title(sla), own, { by, within, where: query.where }, health.at)));
    };
  }
  const meanings = terms([
    ["Overdue", "Open, and past the deadline. It includes the dormant: those idle for longer than 99% of past cases ever were."],
    ["No estimate", "Not overdue, but with no deadline or no comparable past case. These are not counted among those expected to breach."],
    ["Expected to breach", "How many of the cases that are open now, and not yet overdue, will be within that time. Four times in five, the number falls in the range beside it."],
    ["From new cases", "How many cases that have not arrived yet will also breach within that time, if new ones fare as recent ones did. It needs two weeks of history."],
    ["Trend", "The open cases on each day of the last four weeks."],
    ["New since yesterday", "The open cases that were opened, or became at risk or overdue, since this time on the last working day."],
    ["Met lately", "Of the cases that stopped on time or passed their deadline in the last four weeks, those that were on time. A breach counts even if the case is still open. Merged and cancelled ones do not count."],
    ["At most, at least", "A single list cannot show past pauses, so some cases may be less late than they seem."],
  ]);
  return { title: "Outlook", nodes: [controls, cards, card("What the figures mean", meanings)], load, pause: 3000 };
}
