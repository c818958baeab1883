// A plan's tiles, charts and tables. Each takes its versions: the desk as it is, and any what-if.

import { lineChart, roundTop } from "../chart.js";
import { periodName } from "../days.js";
import { about, count, percent } from "../format.js";
import { aside, html, link, table, tile } from "../parts.js";

export const groupName = (row) => row.group ?? "(none)";
export const sum = (rows, name) => rows.reduce((total, row) => total + row[name], 0);

const TOTALS = [
  ["Breaches", (rows) => sum(rows, "breaches"), "in all these weeks"],
  ["Open at the end", (rows) => sum(rows.filter((row) => row.week === rows.at(-1).week), "open"), "after the last week"],
  ["Arrivals", (rows) => sum(rows, "arrivals"), "in all these weeks"],
];

// A figure as it is, and after an arrow in the what-if.
const compare = (versions, describe) =>
  versions.map(({ rows }, i) => (i ? [aside(" → "), html("span", { class: "changed" }, describe(rows))] : describe(rows)));

export const planTiles = (versions) =>
  TOTALS.map(([label, total, note]) =>
    tile(label, compare(versions, (rows) => about(total(rows))), { note: `the whole desk, ${versions.length > 1 ? "as it is → what-if" : note}` }),
  );

// A group that expects nothing has no rows.
const inWeek = (rows, week) => rows.find((row) => row.week === week) ?? { arrivals: 0, open: 0, breaches: 0, low: 0, high: 0 };

export function planChart(title, versions, weeks, field, width) {
  const point = (row) => ({ value: row[field], ...(field === "breaches" && { low: row.low, high: row.high }) });
  const lines = versions.map(({ name, rows }) => ({ name, points: weeks.map((week) => point(inWeek(rows, week))) }));
  const top = roundTop(Math.max(...lines.flatMap(({ points }) => points.map(({ value, high }) => Math.max(value, high ?? 0)))));
  const names = weeks.map((week) => new Date(week).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" }));
  return lineChart(title, names, lines, { top, format: about, width, labelWidth: 56 });
}

export function weekTable(versions, weeks) {
  const columns = [
    ["Breaches", (row) => [about(row.breaches), aside(` (${count(row.low)} to ${count(row.high)})`)]],
    ...(versions[0].rows.some((row) => row.met_share != null) ? [["Share met", (row) => percent(row.met_share)]] : []),
    ["Open at the end", (row) => about(row.open)],
    ["Arrivals", (row) => about(row.arrivals)],
  ];
  const cells = (week) => [periodName(week, "week"), ...columns.map(([, cell]) => compare(versions, (rows) => cell(inWeek(rows, week))))];
  return table(["Week from", ...columns.map(([label]) => label)], weeks.map(cells));
}

export const onlyGroup = (versions, group) => versions.map(({ name, rows }) => ({ name, rows: rows.filter((row) => groupName(row) === group) }));

export function groupTable(versions, column, groups, hrefOf) {
  const cells = (group) => [link(hrefOf(group), group), ...TOTALS.map(([, total]) => compare(onlyGroup(versions, group), (rows) => about(total(rows))))];
  return table([column, ...TOTALS.map(([label]) => label)], groups.map(cells));
}
