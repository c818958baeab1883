// A case's course beside those of its nearest precedents. It is drawn at the width that it has.

import { caseHref } from "../address.js";
import { percent, span, when } from "../format.js";
import { svg } from "../parts.js";

const NARROW = 640; // below it, names stand above their lines

export function timeline(one, width) {
  const narrow = width < NARROW;
  const [left, right, row, above] = narrow ? [16, 20, 46, 12] : [170, 180, 32, -4];
  const since = (events, time) => (new Date(time) - new Date(events[0].time)) / 1000;
  const own = (time) => (time ? since(one.events, time) : 0);
  const lengths = one.timelines.map(({ events }) => since(events, events.at(-1).time));
  const running = one.state !== "finished";
  const now = own(running ? one.at : one.events.at(-1).time);
  const longest = Math.max(1, now, own(one.due), running ? own(one.finish_high) : 0, ...lengths);
  const x = (seconds) => left + (Math.max(0, seconds) / longest) * (width - left - right);
  const bottom = row * (one.timelines.length + 1) + 18;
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
    const name = svg("text", { x: 0, y: y - above }, id.length > 22 ? `${id.slice(0, 21)}…` : id);
    const side = svg("text", { class: "label", x: width, y: y - above, "text-anchor": "end" }, remark);
    const label = id === one.case ? name : svg("a", { href: caseHref(id, one.sla), "data-key": `line ${id}` }, name);
    return svg("g", { class: tone }, label, across("course", 0, end, y), dots, side);
  }

  const unit = [86400, 3600, 60, 1].find((size) => longest >= 2 * size) ?? 1;
  const step = unit * Math.ceil(longest / unit / (narrow ? 5 : 10));
  const ticks = Array.from({ length: Math.floor(longest / step) + 1 }, (_, i) => i * step);
  return svg(
    "svg",
    { class: "drawing timelines", viewBox: `0 0 ${width} ${bottom + 20}`, role: "group", "aria-label": "Timelines" },
    ticks.map((at) => upright("grid", at, at ? span(at) : "start", bottom + 16)),
    one.due && upright("due", own(one.due), "due", 11),
    running && one.finish_low && [
      across("ahead", own(one.finish_low), own(one.finish_high), row),
      svg("circle", { cx: x(own(one.expected_finish)), cy: row, r: 3 }),
    ],
    course(one.case, one.events, one.events.length - 1, now, row, "", "this case"),
    one.sla_pauses.map(({ start, end }) => across("pause", own(start), own(end ?? one.at), row)),
    one.timelines.map(({ case: id, events, position }, i) => {
      const { delay, similarity } = one.precedents[i];
      const remark = [delay === "none" ? "on time" : delay, `${percent(similarity)} alike`].filter(Boolean).join(" · ");
      return course(id, events, position, lengths[i], row * (i + 2), delay, remark);
    }),
  );
}
