// How groups of cases differ from each other in the paths that they take.

import { json } from "../api.js";
import { PAGE, choice, groupChoice, groupIn, offsetIn, pager } from "../controls.js";
import { count, counted, percent, utcDay } from "../format.js";
import { aside, card, code, faint, html, meter, pill, refill, table, terms } from "../parts.js";

const WINDOWS = [["", "all time"], ["1d", "day"], ["7d", "week"], ["28d", "four weeks"]];

function links(some) {
  const named = some.slice(0, 2).map((one) => `${one.from} → ${one.to}`).join("; ");
  return named + (some.length > 2 ? ` and ${some.length - 2} more` : "") || "–";
}

function differences(group, name) {
  if (!group.differences) return aside("Choose a column or a window to compare groups.");
  if (!group.differences.length) return aside("Much like the others, as far as its finished cases show.");
  return group.differences.slice(0, 3).map((one) =>
    html(
      "p", {}, `${name} goes ${one.from} → ${one.to} in ${percent(one.share)} of cases, the others in ${percent(one.others_share)}`,
      aside(` (${count(one.cases)} of ${count(one.of)})`),
    ),
  );
}

export function conformanceScreen() {
  const [controls, list] = [html("div", { class: "bar" }), html("div")];
  async function load(query) {
    const { team } = await json("columns");
    const by = groupIn(query, team);
    const found = await json("conformance", { query: { by, window: query.window, offset: offsetIn(query), limit: PAGE } });
    const name = (group) => [by && (group.group ?? "(none)"), group.window && `from ${utcDay(group.window)}`].filter(Boolean).join(", ") || "All cases";
    const row = (group) => [
      [html("b", {}, name(group)), " ", group.odd === true && pill("odd")],
      count(group.cases),
      differences(group, by ? (group.group ?? "It") : "It"),
      meter(group.fitness),
      meter(group.cosine),
      links(group.unexpected),
      links(group.missing),
    ];
    const headers = ["Group", "Cases", "How it differs", "Fitness", "Cosine", "Unexpected links", "Missing links"];
    const grouped = found.total > 0 && `, in ${counted(found.total, "group")}, of which ${count(found.odd)} ${found.odd === 1 ? "is" : "are"} odd`;
    return () => {
      const pages = html("div", { class: "bar end" }, found.total > PAGE && pager(query, found.total));
      refill(controls, groupChoice(found.columns, team), choice("Begun in each", "window", WINDOWS), pages);
      if (!found.cases) return refill(list, faint("There is no case to compare yet. Load a log with ", code("cbr load"), "."));
      refill(list, faint(counted(found.cases, "recent case"), grouped, "."), table(headers, (found.total ? found.groups : [found]).map(row)));
    };
  }
  const meanings = terms([
    ["Link", "One step directly after another. The usual links are the commonest ones of all these cases together."],
    ["How it differs", "The share of the group's finished cases that take a link, beside that of all other groups. The largest difference comes first."],
    ["Odd", "It takes some link far more or less often than the typical group: by 20 points or more, beyond chance, and beyond what many other groups do."],
    ["Odd in a window", "A group that is odd over all time is also marked in each window in which it shows its main difference."],
    ["Fitness", "Of all the moves that its cases made, the share that follow a usual link. At 100%, none leaves the usual paths."],
    ["Cosine", "How far the links that it has ever taken are the usual ones, however often: 100% if they are the same, 0% if they share none. Small groups score low, as they have not met every link."],
    ["Unexpected, missing", "The links that it takes but are not usual, and the usual ones that it never takes."],
    ["Begun in each", "Days and weeks are counted in UTC, and weeks begin on Monday."],
  ]);
  return { title: "Conformance", nodes: [card(null, controls, list), card("What the figures mean", meanings)], load, pause: 15000 };
}
