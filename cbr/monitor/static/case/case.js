// One case: its verdict or outcome, its SLAs, what may come next, its precedents and its events.

import { caseHref } from "../address.js";
import { json } from "../api.js";
import { fromNow, inWorkingTime, noteBy, percent, slaSpan, span, when, workSpan } from "../format.js";
import { aside, card, caseLink, faint, html, link, meter, pill, refill, table, tile, time } from "../parts.js";
import { acknowledgement, alertWords } from "../screens/alerts.js";
import { clockColumns } from "../screens/tickets.js";
import { mayWrite } from "../session.js";
import { alignments, isAligned } from "./alignment.js";
import { describeRevision, reviseForm } from "./revise.js";
import { timeline } from "./timeline.js";

const turnedOut = (delay) => (delay ? (delay === "none" ? "on time" : `late: ${delay}`) : "no deadline");

function forecastTiles(one) {
  const corrected = one.revision.delay;
  return [
    tile("Chance of lateness", percent(one.p_late), { tone: one.state }),
    one.p_late_if_started != null && !one.in_progress && tile("If started now", percent(one.p_late_if_started), { note: "chance of lateness" }),
    one.work_s != null && tile("Work needed", workSpan(one.work_s), { note: one.in_progress ? "left; it is in progress" : "without time in queues" }),
    corrected
      ? tile("Delay", corrected, { tone: corrected, note: `corrected; the forecast is ${one.delay ?? "unknown"}` })
      : tile("Expected delay", one.delay ?? "–", { tone: one.delay ?? "" }),
    tile("Due", when(one.due), { tone: "dated", note: one.due && fromNow(one.due, one.at) + (one.paused ? "; its clock is paused" : "") }),
    tile("Expected finish", when(one.expected_finish), {
      tone: "dated",
      note: one.finish_low && ["four times in five: ", time(one.finish_low), " to ", time(one.finish_high)],
    }),
  ];
}

function outcomeTiles(one, health) {
  const { delay, corrected, took_s, allowed_s } = one.sla_outcomes[one.sla];
  const working = inWorkingTime(health, one.sla);
  const note = corrected && `corrected; the log says ${turnedOut(delay)}`;
  return [
    tile("Outcome", turnedOut(corrected ?? delay), { tone: corrected ?? delay ?? "", note }),
    tile(working ? "Working time taken" : "Time taken", slaSpan(took_s, working), { note: allowed_s != null && `of ${slaSpan(allowed_s, working)} allowed` }),
    tile("Due", when(one.due), { tone: "dated" }),
    tile(one.sla === "default" ? "Finished" : "Clock stopped", when(one.last_event), { tone: "dated", note: fromNow(one.last_event, one.at) }),
  ];
}

function slas(one) {
  const row = ({ sla, state, paused, p_late, due }) => {
    const ended = one.sla_outcomes[sla];
    const delay = ended && (ended.corrected ?? ended.delay);
    return [
      sla === one.sla ? html("b", {}, sla) : link(caseHref(one.case, sla), sla),
      ended ? pill(delay ?? "finished", turnedOut(delay)) : [pill(state), paused && aside(" paused")],
      ended ? null : meter(p_late, state),
      time(due),
    ];
  };
  return table(["SLA", "State", "Chance of lateness", "Due"], one.slas.map(row));
}

function pauses({ sla_pauses, at }) {
  const row = ({ step, start, end }) => [step, time(start), end ? time(end) : "still paused", span((new Date(end ?? at) - new Date(start)) / 1000)];
  return sla_pauses.length ? table(["Paused at", "From", "To", "For"], sla_pauses.map(row)) : faint("Its clock has not been paused.");
}

function cycles({ sla_cycles, sla }, _, health) {
  const columns = clockColumns(inWorkingTime(health, sla));
  return table(columns.map(([label]) => label), sla_cycles.map((cycle) => columns.map(([, , cell]) => cell(cycle))));
}

function nextSteps({ likely_next }) {
  const row = ({ step, precedents, of }) => [step, [meter(precedents / of), aside(` (${precedents} of ${of})`)]];
  return likely_next.length ? table(["Step", "Precedents that took it"], likely_next.map(row), { wide: true }) : faint("No past case is comparable.");
}

function alerts(one) {
  const row = (alert) => [pill(alert.kind), [alertWords(alert), faint(time(alert.at), " · ", alert.acknowledged ? acknowledgement(alert) : "not acknowledged")]];
  return one.alerts.length ? table(["Kind", "What"], one.alerts.map(row)) : faint("It has raised no alert.");
}

function reasons({ explanation, sla }) {
  const votes = explanation.vote.map((one) => [pill(one.delay), one.precedents, meter(one.share, one.delay)]);
  const notes = explanation.precedents.filter((one) => one.note);
  return [
    html("ul", {}, explanation.reasons.filter((text) => text !== explanation.placement).map((text) => html("li", {}, text))),
    notes.map((one) => html("p", {}, "Note on ", caseLink(one.case, sla, `note ${one.case}`), ": ", one.note, " ", aside(noteBy(explanation.noted_by[one.case])))),
    votes.length > 0 && table(["Delay", "Precedents", "Share of the vote"], votes, { wide: true }),
  ];
}

function likeness({ explanation, precedents, sla }) {
  const rows = explanation.features.map((one) => [one.feature, percent(one.weight), one.value, ...one.precedents]);
  const names = precedents.map((one) => html("th", { scope: "col" }, caseLink(one.case, sla)));
  return rows.length ? table(["Feature", "Weight", "This case", ...names], rows, { wide: true }) : faint("There is nothing to compare yet.");
}

function events(one) {
  const details = (event) => Object.entries(event.attributes).map((pair) => pair.join(": ")).join(" · ") || null;
  const row = (event) => [[event.activity, event.lifecycle && ` (${event.lifecycle})`], time(event.time), event.resource, details(event)];
  return table(["Step", "Time", "Resource", "Attributes"], one.events.map(row));
}

const LEGEND = "In calendar time. A filled dot is the matching step, and a grey band a pause. The blue band is where the finish falls four times in five.";
const isOpen = (one) => one.state !== "finished";

// A named SLA's clock may stop while the ticket stays open, so the heading says how both stand.
function standing(one) {
  if (one.sla === "default") return pill(one.state);
  const outcome = one.sla_outcomes[one.sla];
  const delay = outcome && (outcome.corrected ?? outcome.delay);
  const ticket = one.sla_outcomes.default ? pill("finished") : pill("open");
  return [ticket, aside(`SLA: ${one.sla}`), outcome ? pill(delay ?? "no_deadline", turnedOut(delay)) : pill(one.state)];
}

export function caseScreen(refresh, id, list) {
  const [marks, tiles, form] = ["contents", "tiles", ""].map((name) => html("div", { class: name }));
  const parts = [];
  // A card that `fill` fills from the case, the width at hand and the health, and that shows only if `wanted`.
  function part(title, fill, wanted = () => true) {
    const body = html("div");
    parts.push({ node: card(title, body), body, fill, wanted });
    return parts.at(-1).node;
  }
  const pair = (...cards) => html("div", { class: "pair" }, cards);
  const page = html(
    "div",
    { class: "cards", hidden: true },
    tiles,
    part("Its place in the work order", (one) => html("p", {}, one.explanation.placement), (one) => one.explanation.placement),
    pair(part("SLAs and pauses", (one) => [slas(one), pauses(one)]), html("div", { class: "cards" }, part("Likely next step", nextSteps, isOpen), part("Alerts", alerts))),
    part("Cycles of this SLA", cycles, (one) => one.sla_cycles.length > 1),
    part("Beside its nearest precedents", (one, width) => [timeline(one, width), faint(LEGEND)]),
    pair(part("Why", reasons, isOpen), card("Notes and corrections", form)),
    part("Step by step", (one, _, health) => alignments(one, health), isAligned),
    part("Feature by feature", likeness),
    part("Events", events),
  );
  let revising;

  async function load({ sla }, health) {
    const one = await json("cases/", { query: { id, sla } });
    const ticket = one.ticket_url && html("a", { href: one.ticket_url, target: "_blank", rel: "noopener", "data-key": "ticket" }, "Open the ticket ↗");
    const shown = health.shown.filter((title) => one[title]).map((title) => aside(`${title}: ${one[title]}`));
    return () => {
      page.hidden = false;
      refill(marks, standing(one), one.urgent && pill("overdue", "urgent"), one.in_progress && pill("running", "in progress"), one.revision.barred && pill("barred"), shown, ticket);
      refill(tiles, isOpen(one) ? forecastTiles(one) : outcomeTiles(one, health));
      for (const { node, wanted } of parts) node.hidden = !wanted(one);
      for (const { node, body, fill } of parts) refill(body, !node.hidden && fill(one, body.clientWidth, health));
      if (!mayWrite()) {
        revising = undefined;
        return refill(form, describeRevision(one.revision));
      }
      if (revising?.sla !== one.sla) form.replaceChildren((revising = reviseForm(id, one.sla, health, refresh)).node);
      revising.follow(one.revision);
    };
  }
  const back = html("a", { href: list, class: "end" }, "Back to the list");
  return { title: id, nodes: [html("div", { class: "bar middle" }, html("h1", {}, id), marks, back), page], load, pause: 2000 };
}
