// One case: its verdict, its timeline beside its precedents', the reasons, and the revise form.

import { json } from "./api.js";
import { card, caseHref, caseLink, faint, html, meter, percent, pill, refill, span, svg, table, tile, when } from "./parts.js";

const [WIDTH, LEFT, RIGHT, ROW] = [1180, 170, 180, 32];
const CLASSES = ["none", "minor", "moderate", "severe"];

function timeline(one) {
  const since = (events, time) => (new Date(time) - new Date(events[0].time)) / 1000;
  const own = (time) => (time ? since(one.events, time) : 0);
  const lengths = one.timelines.map(({ events }) => since(events, events.at(-1).time));
  const now = own(one.state === "finished" ? one.events.at(-1).time : one.at);
  const longest = Math.max(1, now, own(one.due), own(one.finish_high), ...lengths);
  const x = (seconds) => LEFT + (seconds / longest) * (WIDTH - LEFT - RIGHT);
  const bottom = ROW * (one.timelines.length + 1.6);
  const across = (kind, from, to, y) => svg("line", { class: kind, x1: x(from), x2: x(to), y1: y, y2: y });
  const upright = (kind, at, label, y) => [
    svg("line", { class: kind, x1: x(at), x2: x(at), y1: 16, y2: bottom }),
    svg("text", { class: "label", x: x(at), y, "text-anchor": "middle" }, label),
  ];

  function course(id, events, match, end, y, tone, remark) {
    const dots = events.map((event, i) => {
      const dot = { class: i === match ? "step match" : "step", cx: x(since(events, event.time)), cy: y, r: 4.5 };
      return svg("circle", dot, svg("title", {}, `${event.activity}, ${when(event.time)}`));
    });
    const name = svg("text", { x: 0, y: y + 4 }, id.length > 24 ? `${id.slice(0, 23)}…` : id);
    const side = svg("text", { class: "label", x: WIDTH, y: y + 4, "text-anchor": "end" }, remark);
    const label = id === one.case ? name : svg("a", { href: caseHref(id), tabindex: -1 }, name);
    return svg("g", { class: tone }, label, across("course", 0, end, y), dots, side);
  }

  const unit = [86400, 3600, 60, 1].find((size) => longest >= 2 * size) ?? 1;
  const step = unit * Math.ceil(longest / unit / 10);
  const ticks = Array.from({ length: Math.floor(longest / step) + 1 }, (_, i) => i * step);
  const running = one.finish_low && one.state !== "finished";
  return svg(
    "svg",
    { class: "drawing", viewBox: `0 0 ${WIDTH} ${bottom + 20}`, role: "img", "aria-label": "Timelines" },
    ticks.map((at) => upright("grid", at, at ? span(at) : "start", bottom + 16)),
    one.due && upright("due", own(one.due), "due", 11),
    running && across("ahead", own(one.finish_low), own(one.finish_high), ROW),
    running && svg("circle", { cx: x(own(one.expected_finish)), cy: ROW, r: 3 }),
    course(one.case, one.events, one.events.length - 1, now, ROW, "", "this case"),
    one.timelines.map(({ case: id, events, position }, i) => {
      const { delay, similarity } = one.precedents[i];
      return course(id, events, position, lengths[i], ROW * (i + 2), delay, `${delay ?? ""} · ${percent(similarity)} alike`);
    }),
  );
}

function reasons({ explanation }) {
  const votes = explanation.vote.map((one) => [pill(one.delay), one.precedents, meter(one.share, one.delay)]);
  const notes = explanation.precedents.filter((one) => one.note);
  return [
    html("ul", {}, explanation.reasons.map((text) => html("li", {}, text))),
    notes.map((one) => html("p", {}, "Note on ", caseLink(one.case, `note ${one.case}`), ": ", one.note)),
    votes.length > 0 && table(["Delay", "Precedents", "Share of the vote"], votes),
  ].flat();
}

function likeness({ explanation, precedents }) {
  const rows = explanation.features.map((one) => [one.feature, percent(one.weight), one.value, ...one.precedents]);
  return table(["Feature", "Weight", "This case", ...precedents.map((one) => caseLink(one.case))], rows);
}

function reviseForm(id, revision, refresh) {
  const options = ["", ...CLASSES].map((name) =>
    html("option", { value: name, selected: name === (revision.delay ?? "") }, name || "as the log has it"),
  );
  const delay = html("select", {}, options);
  const note = html("textarea", { rows: 4, maxlength: 10000 }, revision.note);
  const barred = html("input", { type: "checkbox", checked: revision.barred });
  const said = html("span", { role: "status", class: "faint" });
  async function onsubmit(event) {
    event.preventDefault();
    const body = { delay: delay.value, note: note.value, barred: barred.checked };
    const saved = json("cases/", { method: "PATCH", query: { id }, body });
    said.textContent = await saved.then(() => "Saved.", (error) => `Not saved: ${error.message}`);
    refresh();
  }
  return html(
    "form",
    { onsubmit, oninput: () => (said.textContent = "") },
    html("label", {}, "True class of delay ", delay),
    html("label", {}, "What was done about it", note),
    html("label", {}, barred, " Never use this case as a precedent"),
    html("div", {}, html("button", { type: "submit" }, "Save"), " ", said),
  );
}

export function caseView(refresh, id) {
  const [state, drawn, why, form, alike, events] = Array.from({ length: 6 }, () => html("div"));
  const tiles = html("div", { class: "tiles" });
  const legend = "A filled dot is the matching step. The blue band is the 80% range of the finish.";

  async function load() {
    const one = await json("cases/", { query: { id } });
    refill(state, pill(one.state));
    refill(
      tiles,
      tile("Chance of lateness", percent(one.p_late), one.state),
      tile("Delay", one.delay ?? "–", one.delay),
      tile("Due", when(one.due)),
      tile(one.state === "finished" ? "Finished" : "Expected finish", when(one.expected_finish)),
      tile("Time left, 80% range", `${span(one.remaining_low_s)} to ${span(one.remaining_high_s)}`),
    );
    refill(drawn, timeline(one));
    refill(why, reasons(one));
    refill(alike, likeness(one));
    const details = (event) => Object.entries(event.attributes).map((pair) => pair.join(": ")).join(" · ");
    const rows = one.events.map((e) => [when(e.time), [e.activity, e.lifecycle && ` (${e.lifecycle})`], e.resource, details(e)]);
    refill(events, table(["Time", "Step", "Resource", "Attributes"], rows));
    if (!form.firstChild) form.append(reviseForm(id, one.revision, refresh)); // never under the typist's hands
  }
  const nodes = [
    html("div", { class: "bar" }, html("h1", {}, id), state, html("a", { href: "#cases" }, "All cases")),
    tiles,
    card("Beside its nearest precedents", drawn, faint(legend)),
    html("div", { class: "pair" }, card("Why", why), card("Revise", form)),
    card("Feature by feature", alike),
    card("Events", events),
  ];
  return { nodes, load, pause: 2000 };
}
