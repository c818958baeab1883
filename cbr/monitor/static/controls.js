// Controls that read and write the address.

import { address, choose } from "./address.js";
import { count } from "./format.js";
import { aside, button, html } from "./parts.js";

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

export function pager(query, total) {
  const offset = offsetIn(query);
  const turn = (label, step, disabled) =>
    button(label, () => choose({ offset: Math.max(0, offsetIn(address().query) + step) || "" }), { disabled });
  if (offset && offset >= total) choose({ offset: Math.floor(Math.max(0, total - 1) / PAGE) * PAGE || "" }, { typed: true });
  const range = aside(`${count(offset + 1)}–${count(Math.min(total, offset + PAGE))} of ${count(total)}`);
  const turns = (offset > 0 || total > PAGE) && [turn("Previous", -PAGE, !offset), turn("Next", PAGE, offset + PAGE >= total)];
  return total > 0 && [range, turns];
}
