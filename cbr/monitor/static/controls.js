// Controls that read and write the address.

import { address, choose } from "./address.js";
import { request } from "./api.js";
import { isDay, usualRanges } from "./days.js";
import { count, when } from "./format.js";
import { aside, button, html, refill, tell } from "./parts.js";

export const PAGE = 50;
export const offsetIn = (query) => Math.max(0, parseInt(query.offset) || 0);

// `options` are pairs of a value and its label. A value that the address alone has joins them.
export function select(label, options, chosen, change) {
  const known = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const nodes = known.map(([value, text]) => html("option", { value, selected: value === chosen }, text));
  const onchange = (event) => choose(change(event.target.value));
  const id = `choose-${encodeURIComponent(label)}`;
  return html("div", { class: "field" }, html("label", { for: id }, label), html("select", { id, onchange, "data-key": id }, nodes));
}

export const choice = (label, name, options, usual = options[0][0]) =>
  select(label, options, address().query[name] ?? usual, (value) => ({ [name]: value === usual ? "" : value }));

export function slaChoice(health, usual) {
  const names = Object.keys(health.slas).map((name) => [name, name]);
  return (names.length > 1 || address().query.sla) && choice("SLA", "sla", [["all", "all"], ...names], usual);
}

// An empty value would leave the address, and so mean the usual column.
const NOTHING = "-";
export const groupIn = (query, usual) => (query.by === NOTHING ? "" : (query.by ?? usual ?? ""));
export const groupChoice = (columns, usual) =>
  choice("Group by", "by", [[NOTHING, "nothing"], ...columns.map((name) => [name, name])], usual ?? NOTHING);

// It is never drawn anew, which would end the typing.
export function searchBox(placeholder) {
  const oninput = () => choose({ search: input.value }, { typed: true });
  const input = html("input", { type: "search", id: "search", placeholder, maxlength: 200, oninput });
  const node = html("div", { class: "field grows" }, html("label", { for: "search" }, "Search"), input);
  function follow() {
    const search = address().query.search ?? "";
    if (input.value !== search) input.value = search;
  }
  return { node, follow };
}

// As the monitor compares columns and values: in any letter case, and with single spaces.
const fold = (text) => text.toUpperCase().toLowerCase().split("=").map((part) => part.trim().replace(/\s+/g, " ")).join("=");

// One condition on the team has a list to choose from; any other shows as a button that lifts it.
export function whereControls(query, team, values) {
  const where = query.where ?? [];
  const onTeam = (team && where.find((condition) => fold(condition).startsWith(fold(`${team}=`)))) || "";
  const without = (gone) => (address().query.where ?? []).filter((condition) => condition !== gone);
  const options = [["", "any"], ...values.map((value) => [`${team}=${value}`, value || "(none)"])];
  const listed = options.find(([condition]) => fold(condition) === fold(onTeam));
  if (!listed) options.push([onTeam, onTeam.slice(onTeam.indexOf("=") + 1) || "(none)"]);
  const lift = (condition) => button(`${condition} ✕`, () => choose({ where: without(condition) }), { "aria-label": `Remove the filter ${condition}` });
  return [
    team && select(team.replace(/^case:/, ""), options, listed?.[0] ?? onTeam, (value) => ({ where: [...without(onTeam), value].filter(Boolean) })),
    where.filter((condition) => condition !== onTeam).map(lift),
  ];
}

// A menu of usual ranges, and a first and a last day. The two are never drawn anew, which would end the typing.
export function rangeControls(label) {
  const [menu, exact] = [html("div", { class: "contents" }), html("div", { class: "contents" })];
  const inputs = ["since", "until"].map((name) => {
    const onchange = ({ target }) => target.validity.valid && choose({ [name]: target.value }, { typed: true });
    return html("input", { type: "date", id: name, min: "1900-01-01", max: "8999-12-30", onchange });
  });
  const fields = ["From", "To"].map((text, i) => html("div", { class: "field" }, html("label", { for: inputs[i].id }, text), inputs[i]));
  function follow(query, health) {
    const ranges = usualRanges(health.at, (health.clocks[query.sla] ?? health.clocks.default).zone);
    const current = ranges.find(([, since, until]) => since === (query.since ?? "") && until === (query.until ?? ""));
    const change = (name) => ranges.filter(([text]) => text === name).map(([, since, until]) => ({ since, until }))[0];
    refill(menu, select(label, ranges.map(([text]) => [text, text]), current?.[0] ?? "other days", change));
    for (const input of inputs) {
      const day = isDay(query[input.id]) ? query[input.id] : "";
      if (input.value !== day && input !== document.activeElement) input.value = day;
    }
    const hasTime = query.since?.includes(":") && !Number.isNaN(Date.parse(query.since));
    refill(exact, hasTime && button(`Since ${when(query.since)} ✕`, () => choose({ since: "" })));
  }
  return { node: html("div", { class: "contents" }, menu, fields, exact), follow };
}

// A header sorts one way, then the other, and then gives back the usual order.
export function sortingHeader(label, field, sort, first = field) {
  const second = first === field ? `-${field}` : field;
  const order = sort === field ? "ascending" : sort === `-${field}` && "descending";
  const next = sort === first ? second : sort === second ? "" : first;
  const control = button(label, () => choose({ sort: next }), { "data-key": `sort ${field}` });
  return html("th", { scope: "col", "aria-sort": order, "data-label": label }, control);
}

export async function download(name, query) {
  try {
    const file = await (await request(name, { query })).blob();
    const saving = html("a", { href: URL.createObjectURL(file), download: name });
    saving.click();
    URL.revokeObjectURL(saving.href);
  } catch (error) {
    tell(`Not downloaded: ${error.message}.`);
  }
}

export function pager(query, total) {
  const offset = offsetIn(query);
  const turn = (label, step, disabled) =>
    button(label, () => choose({ offset: Math.max(0, offsetIn(address().query) + step) || "" }), { disabled });
  if (offset && offset >= total) choose({ offset: Math.floor(Math.max(0, total - 1) / PAGE) * PAGE || "" }, { typed: true });
  const range = aside(`${count(offset + 1)}–${count(Math.min(total, offset + PAGE))} of ${count(total)}`);
  const turns = (offset > 0 || total > PAGE) && [turn("Previous", -PAGE, !offset), turn("Next", PAGE, offset + PAGE >= total)];
  return total > 0 && [range, turns];
}
