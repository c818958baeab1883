// The track record: how the monitor's own alerts and forecasts turned out.

import { json } from "../api.js";
import { choice } from "../controls.js";
import { count, inWorkingTime, percent, slaSpan, span } from "../format.js";
import { aside, card, code, faint, html, meter, pill, refill, svg, table, terms, tile } from "../parts.js";

function calibration(bins, width) {
  const [x, y] = [(share) => 46 + (width - 66) * share, (share) => 270 - 260 * share];
  const label = (text, at, anchor) => svg("text", { class: "label", ...at, "text-anchor": anchor }, text);
  const grid = [0, 0.25, 0.5, 0.75, 1].map((share) => [
    svg("line", { class: "grid", x1: x(0), x2: x(1), y1: y(share), y2: y(share) }),
    label(percent(share), { x: x(0) - 8, y: y(share) + 4 }, "end"),
    label(percent(share), { x: x(share), y: y(0) + 18 }, "middle"),
  ]);
  return svg(
    "svg",
    { class: "drawing", viewBox: `0 0 ${width} 295`, role: "img", "aria-label": "The chances given, against the share that ran late" },
    grid,
    svg("line", { class: "due", x1: x(0), y1: y(0), x2: x(1), y2: y(1) }),
    svg("polyline", { class: "course", points: bins.map((bin) => `${x(bin.p_late)},${y(bin.late)}`).join(" ") }),
    bins.map((bin) => svg("circle", { class: "step", cx: x(bin.p_late), cy: y(bin.late), r: 4.5 })),
  );
}

const outOf = (some, all) => `${count(some)} of ${count(all)}`;

function tiles(found, working) {
  const { ours } = found.alerting;
  return [
    tile("Late cases flagged", percent(found.recall), { note: outOf(ours.flagged, found.late) }),
    tile("Alerts that were right", percent(found.precision), { note: outOf(ours.flagged, found.alerts) }),
    tile("Usual warning", slaSpan(ours.lead_s, working), { note: working ? "of working time" : "before the deadline" }),
    tile("AUC", found.auc?.toFixed(2) ?? "–", { note: `over ${count(found.forecasts)} forecasts` }),
    tile("Error of the finish", span(found.mae_s), { note: "by the calendar" }),
    tile("Within the 80% range", percent(found.coverage), { note: outOf(Math.round(found.coverage * found.timed), found.timed) }),
  ];
}

function thresholds({ alerting: { thresholds, suggested, late }, alert_at, settings }) {
  const wasUsed = (threshold) => settings.some((earlier) => earlier.alert_at === threshold);
  const row = (one) => [
    [String(one.alert_at), " ", one.alert_at === alert_at ? aside("in use ") : wasUsed(one.alert_at) && aside("used before "), one.alert_at === suggested && pill("on_track", "suggested")],
    [percent(late ? one.flagged / late : null), aside(` (${outOf(one.flagged, late)})`)],
    count(one.false_alarms),
    percent(one.time_left),
  ];
  return [
    table(["--alert-at", "Late cases flagged", "False alarms", "Time allowed still left"], thresholds.map(row), { wide: true }),
    faint("What each threshold would have flagged, going by when each case's chance first reached it."),
  ];
}

export function recordScreen() {
  const [controls, summary, figures, others, drawn, bins, meanings] = ["bar", "summary", "tiles", "", "", "", ""].map((name) => html("div", { class: name }));
  const legend = faint("Across: the chance given. Up: the share that ran late. The dashes are the ideal.");
  const details = html(
    "div", { class: "cards" }, figures, card("With another threshold", others),
    html("div", { class: "pair" }, card("Do the chances hold?", drawn, legend), card("The same in figures", bins)), card("What the figures mean", meanings),
  );
  const next = () => faint(
    "The record fills as cases that were open here finish. To fill it from a past log, serve its older part with ", code("--clock events"),
    " and send the rest with ", code("cbr replay"), "; or run ", code("cbr backtest"), ".",
  );

  async function load(query, health) {
    const found = await json("record", { query: { sla: query.sla === "all" ? "" : query.sla } });
    const names = Object.keys(health.slas).map((name) => [name, name]);
    const row = (bin) => [percent(bin.p_late), meter(bin.late), outOf(Math.round(bin.late * bin.queries), bin.queries)];
    return () => {
      refill(controls, names.length > 1 && choice("SLA", "sla", names));
      refill(summary, found.summary.map((text) => html("p", {}, text)), !found.finished && next(), faint(found.about.join(" ")));
      details.hidden = !found.finished;
      refill(figures, tiles(found, inWorkingTime(health, found.sla)));
      refill(others, thresholds(found));
      refill(drawn, calibration(found.calibration, drawn.clientWidth || 450));
      refill(bins, table(["Chance given", "Ran late", "Forecasts"], found.calibration.map(row), { wide: true }));
      refill(meanings, terms(Object.entries(found.meanings)));
    };
  }
  details.hidden = true;
  return { title: "Track record", nodes: [card("Can the alerts be relied on?", controls, summary), details], load, pause: 5000 };
}
