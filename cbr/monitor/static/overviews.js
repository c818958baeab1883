// The process map, conformance, and the track record.

import { json, request } from "./api.js";
import { card, count, day, faint, html, meter, percent, refill, span, svg, table, tile } from "./parts.js";

export function mapView() {
  const map = html("div", { class: "map" });
  async function load() {
    const text = await (await request("map")).text();
    refill(map, new DOMParser().parseFromString(text, "image/svg+xml").documentElement);
  }
  return { nodes: [card("Recent cases, and where the open ones sit", map)], load, pause: 10000 };
}

export function conformanceView(refresh) {
  const option = (value, label = value) => html("option", { value }, label);
  const by = html("select", { onchange: refresh }, option("", "nothing"));
  const windows = [option("7d", "week"), option("1d", "day"), option("28d", "four weeks"), option("", "all time")];
  const window = html("select", { onchange: refresh }, windows);
  const [summary, list] = [html("span", { class: "faint" }), html("div")];
  const links = (some) =>
    some.slice(0, 2).map((link) => `${link.from} → ${link.to}`).join("; ") +
      (some.length > 2 ? ` and ${some.length - 2} more` : "") || "–";
  const row = (group) => [
    group.group,
    group.window && day(group.window),
    count(group.cases),
    meter(group.cosine),
    percent(group.fitness),
    group.odd ? html("span", { class: "pill at_risk" }, "odd") : "",
    links(group.unexpected),
    links(group.missing),
  ];

  async function load() {
    const found = await json("conformance", { query: { by: by.value, window: window.value } });
    if (by.length === 1 && found.columns.length) {
      by.append(...found.columns.map((name) => option(name)));
      if (found.columns.includes("branch")) return load((by.value = "branch"));
    }
    summary.textContent = `${count(found.cases)} recent cases, beside their own frequent links`;
    const groups = found.groups.length || !found.cases ? found.groups : [found];
    const headers = ["Group", "Begun from", "Cases", "Cosine", "Fitness", "", "Unexpected links", "Missing links"];
    refill(list, table(headers, groups.map(row)));
  }
  const bar = html("div", { class: "bar" }, html("label", {}, "Group by ", by), html("label", {}, "Window ", window), summary);
  return { nodes: [card(null, bar, list)], load, pause: 15000 };
}

function calibration(bins) {
  const [x, y] = [(share) => 50 + 380 * share, (share) => 270 - 260 * share];
  const label = (text, at, anchor) => svg("text", { class: "label", ...at, "text-anchor": anchor }, text);
  const grid = [0, 0.25, 0.5, 0.75, 1].map((share) => [
    svg("line", { class: "grid", x1: x(0), x2: x(1), y1: y(share), y2: y(share) }),
    label(percent(share), { x: x(0) - 8, y: y(share) + 4 }, "end"),
    label(percent(share), { x: x(share), y: y(0) + 18 }, "middle"),
  ]);
  return svg(
    "svg",
    { class: "drawing narrow", viewBox: "0 0 450 295", role: "img", "aria-label": "Calibration" },
    grid,
    svg("line", { class: "due", x1: x(0), y1: y(0), x2: x(1), y2: y(1) }),
    svg("polyline", { class: "course", points: bins.map((bin) => `${x(bin.p_late)},${y(bin.late)}`).join(" ") }),
    bins.map((bin) => svg("circle", { class: "step", cx: x(bin.p_late), cy: y(bin.late), r: 4.5 })),
  );
}

export function recordView() {
  const [tiles, drawn, list] = [html("div", { class: "tiles" }), html("div"), html("div")];
  async function load() {
    const found = await json("record");
    refill(
      tiles,
      tile("Finished (late)", `${count(found.finished)} (${count(found.late)})`),
      tile("Alerts that were right", percent(found.precision)),
      tile("Late cases foreseen", percent(found.recall)),
      tile("Usual warning time", span(found.lead_s)),
      tile("AUC", found.auc?.toFixed(2) ?? "–"),
      tile("Error of the finish", span(found.mae_s)),
      tile("Within the 80% range", percent(found.coverage)),
    );
    const rows = found.calibration.map((bin) => [percent(bin.p_late), meter(bin.late), count(bin.queries)]);
    refill(drawn, calibration(found.calibration));
    refill(list, table(["Chance given", "Ran late", "Forecasts"], rows, "No watched case has finished yet."));
  }
  const legend = faint("Across: the chance given. Up: the share that ran late. The dashes are the ideal.");
  const remark = faint("Short cases finish first, so a young record holds too few late ones.");
  const pair = html("div", { class: "pair" }, card("Calibration", drawn, legend), card("Forecasts", list, remark));
  return { nodes: [tiles, pair], load, pause: 5000 };
}
