// The SLA report: for each period and team, how many tickets met their SLA. Every figure leads to its tickets.

import { address } from "../address.js";
import { json } from "../api.js";
import { lineChart, roundTop } from "../chart.js";
import { PAGE, choice, download, groupChoice, groupIn, offsetIn, pager, rangeControls } from "../controls.js";
import { addDays, nextPeriod, periodName, rangeIn } from "../days.js";
import { count, inWorkingTime, percent, slaSpan } from "../format.js";
import { button, card, code, faint, figure, html, link, meter, refill, table, terms, tile } from "../parts.js";
import { oneSlaChoice, slaIn, ticketsHref } from "./tickets.js";

const PERIODS = [["week", "week"], ["month", "month"], ["quarter", "quarter"]];
const GROUP_LINES = 5;
const groupName = (group) => group ?? "(none)";

// The figures of several rows together. The backlog is that of the last period.
function addUp(rows, lastPeriod) {
  const sum = (name, chosen = rows) => chosen.reduce((total, row) => total + row[name], 0);
  const [opened, met, breached] = [sum("opened"), sum("met"), sum("breached")];
  const backlog = sum("backlog", rows.filter((row) => row.period === lastPeriod));
  return { opened, met, breached, backlog, met_share: met + breached ? met / (met + breached) : null };
}

// The rows of one answer, arranged for drawing. `leadTo` gives the address of the tickets behind a figure.
function arrange(rows, query, { by, period: length, sla }) {
  const periods = [];
  for (let day = rows[0].period; day <= rows.at(-1).period; day = nextPeriod(day, length)) periods.push(day);
  const lastDay = /^\d{4}-\d\d$/.test(query.until) ? addDays(nextPeriod(`${query.until}-01`, "month"), -1) : query.until;
  function leadTo(among, { period, group }) {
    const last = period && addDays(nextPeriod(period, length), -1);
    const since = period && !(query.since > period) ? period : query.since;
    const until = period && !(lastDay?.slice(0, 10) <= last) ? last : lastDay;
    return ticketsHref(among, { sla, by, where: by && group !== undefined ? `${by}=${group ?? ""}` : "", since, until });
  }
  const groups = [...Map.groupBy(rows, (row) => row.group)].map(([group, ofGroup]) => ({ group, rows: ofGroup, ...addUp(ofGroup, periods.at(-1)) }));
  groups.sort((a, b) => b.met + b.breached - a.met - a.breached);
  const [atLeast, atMost] = rows.every((row) => row.exact) ? ["", ""] : ["at least ", "at most "];
  return { rows, periods, names: periods.map((day) => periodName(day, length)), groups: by ? groups : [], by, leadTo, atLeast, atMost };
}

function tiles({ rows, periods, leadTo, atLeast, atMost }) {
  const { opened, met, breached, backlog, met_share } = addUp(rows, periods.at(-1));
  return [
    tile("Share met", (met + breached ? atLeast : "") + percent(met_share), { href: leadTo("decided", {}), note: `of ${count(met + breached)} that met or breached` }),
    tile("Met", count(met), { href: leadTo("met", {}), tone: met ? "met" : "", note: "stopped on time" }),
    tile("Breached", atMost + count(breached), { href: leadTo("breached", {}), tone: breached ? "breached" : "", note: "even if still open" }),
    tile("Opened", count(opened), { href: leadTo("opened", {}), note: "in the whole range" }),
    tile("Backlog", count(backlog), { href: leadTo("backlog", {}), note: "at the end of the range" }),
  ];
}

function trace({ periods, leadTo }, name, rows, field, among, group) {
  const byPeriod = Map.groupBy(rows, (row) => row.period);
  const point = (period) => {
    const value = addUp(byPeriod.get(period) ?? [], period)[field];
    return value == null ? null : { value, href: leadTo(among, { period, group }) };
  };
  return { name, points: periods.map(point) };
}

function shareChart(report, width) {
  const largest = report.groups.length > 1 ? report.groups.slice(0, GROUP_LINES) : [];
  const lines = [
    trace(report, "All tickets", report.rows, "met_share", "decided"),
    ...largest.map(({ group, rows }) => trace(report, groupName(group), rows, "met_share", "decided", group)),
  ];
  return lineChart("The share of SLAs met in each period", report.names, lines, { top: 1, format: percent, width });
}

function countChart(report, width) {
  const lines = ["Opened", "Met", "Breached", "Backlog"].map((name) => trace(report, name, report.rows, name.toLowerCase(), name.toLowerCase()));
  const top = roundTop(Math.max(...lines.flatMap(({ points }) => points.map((point) => point.value))));
  return lineChart("The number of tickets in each period", report.names, lines, { top, format: count, width });
}

function figureCells({ leadTo, atLeast }, row) {
  const cell = (name, tone) => figure(count(row[name]), name === "backlog" ? "in the backlog" : name, leadTo(name, row), tone);
  const share = row.met_share == null ? null : link(leadTo("decided", row), [atLeast, meter(row.met_share)]);
  return [share, cell("met", "met"), cell("breached", "breached"), cell("opened"), cell("backlog")];
}

const FIGURES = ["Share met", "Met", "Breached", "Opened", "Backlog"];

const groupTable = (report) =>
  table([report.by, ...FIGURES], report.groups.slice(0, PAGE).map((row) => [groupName(row.group), ...figureCells(report, row)]));

function periodTable(report, query, working) {
  const latestFirst = report.rows.toSorted((a, b) => b.period.localeCompare(a.period));
  const cells = (row) => [
    report.names[report.periods.indexOf(row.period)],
    ...(report.by ? [groupName(row.group)] : []),
    ...figureCells(report, row),
    row.median_s == null ? null : link(report.leadTo("worked", row), slaSpan(row.median_s, working)),
  ];
  const headers = [query.period === "week" ? "Week from" : "Period", ...(report.by ? [report.by] : []), ...FIGURES, working ? "Median working time" : "Median time"];
  return table(headers, latestFirst.slice(offsetIn(query)).slice(0, PAGE).map(cells));
}

export function reportScreen() {
  const [choices, totals, pages] = ["contents", "tiles", "bar end"].map((name) => html("div", { class: name }));
  const [shares, counts, byGroup, byPeriod, notice, meanings] = Array.from({ length: 6 }, () => html("div"));
  const [range, groupCard] = [rangeControls("Range"), card("The whole range", byGroup)];
  const charts = html("div", { class: "pair" }, card("Share of SLAs met", shares), card("Tickets", counts));
  const body = html("div", { class: "cards", hidden: true }, totals, charts, groupCard, card("Each period", byPeriod, html("div", { class: "bar" }, pages)));
  let team;
  const scopeOf = (query) => ({ period: query.period ?? "month", by: groupIn(query, team), sla: slaIn(query), ...rangeIn(query) });

  async function load(query, health) {
    const { columns, team: usual } = await json("columns");
    team = usual;
    const scope = scopeOf(query);
    const rows = await json("report", { query: scope });
    const hasTickets = rows.some((row) => row.opened || row.met || row.breached || row.backlog || row.median_s != null);
    const none = query.since || query.until ? faint("There was no ticket in that range.") : faint("There is no ticket to count yet. Load a log with ", code("cbr load"), ".");
    return () => {
      refill(choices, choice("Period", "period", PERIODS, "month"), groupChoice(columns, team), oneSlaChoice(query, health));
      range.follow(query, health);
      refill(meanings, describeFigures(health.clocks[scope.sla].zone, health.rules.sla[scope.sla]?.repeat));
      refill(notice, !hasTickets && card(null, none));
      [body.hidden, notice.hidden] = [!hasTickets, hasTickets];
      if (!hasTickets) return;
      const report = arrange(rows, query, scope);
      refill(totals, tiles(report));
      refill(shares, shareChart(report, shares.clientWidth));
      refill(counts, countChart(report, counts.clientWidth));
      groupCard.hidden = !scope.by;
      refill(byGroup, scope.by && groupTable(report), report.groups.length > PAGE && faint(`These are the largest ${PAGE} of ${count(report.groups.length)}.`));
      refill(byPeriod, periodTable(report, query, inWorkingTime(health, scope.sla)));
      refill(pages, (rows.length > PAGE || offsetIn(query) > 0) && pager(query, rows.length));
    };
  }
  const save = button("Download the printable page", () => download("report.html", scopeOf(address().query)), { class: "end" });
  return { title: "Report", nodes: [html("div", { class: "bar" }, choices, range.node, save), notice, body, card("What the figures mean", meanings)], load, pause: 15000 };
}

const describeFigures = (zone, repeats) =>
  terms([
    ["Met, breached", "A ticket counts in the period in which its clock stopped on time, or in which it passed its deadline, even if it is still open. Merged and cancelled tickets do neither."],
    ["Backlog", "The tickets whose clock had not stopped at the end of the period."],
    ["Median time", "Of the tickets that finished in the period, on time or not. Pauses do not count."],
    ["Groups", "A ticket counts in the group that it is in now, or was in when the SLA’s clock stopped."],
    ["Periods", `Days are counted in ${zone}, and weeks begin on Monday. The range may cut the first and the last period short.`],
    ...(repeats ? [["Cycles", "This SLA repeats, so a ticket counts once for each cycle."]] : []),
  ]);
