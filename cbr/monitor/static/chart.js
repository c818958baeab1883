// A chart of lines over periods, in which a point may lead to its tickets. It is drawn at the width that it has.

import { html, svg } from "./parts.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [240, 50, 16, 12, 28];
const POINT_WIDTH = 7; // closer points would hide their line

// The top of an axis with four steps of a round size.
export function roundTop(most) {
  const size = 10 ** Math.floor(Math.log10(Math.max(1, most / 4)));
  return 4 * size * [1, 2, 3, 5, 10].find((factor) => 4 * size * factor >= most);
}

// A line has a `name`, and for each period a point with a `value`, or else null.
// A point may have an `href`, and a range from `low` to `high`.
export function lineChart(title, periods, lines, { top, format, width, labelWidth = 100 }) {
  const spacing = (width - LEFT - RIGHT) / periods.length;
  const [x, y] = [(i) => LEFT + spacing * (i + 0.5), (value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / top)];
  const label = (text, at, anchor) => svg("text", { class: "label", ...at, "text-anchor": anchor }, text);
  const grid = [0, 1, 2, 3, 4].map((step) => (step * top) / 4).map((value) => [
    svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    label(format(value), { x: LEFT - 8, y: y(value) + 4 }, "end"),
  ]);
  const every = Math.ceil(labelWidth / spacing);
  const ticks = periods.map((name, i) => i % every === 0 && x(i) < width - 36 && label(name, { x: x(i), y: HEIGHT - 8 }, "middle"));

  function drawRange({ points }, number) {
    if (!points.every((point) => point?.high != null)) return null;
    const places = points.length > 1 ? points.map((point, i) => [x(i), point]) : [-20, 20].map((shift) => [x(0) + shift, points[0]]);
    const edge = (name) => places.map(([left, point]) => `${left},${y(point[name])}`);
    return svg("polygon", { class: `range line-${number}`, points: [...edge("high"), ...edge("low").reverse()].join(" ") });
  }

  // The tables have the same links, so the keyboard skips these.
  function drawLine({ name, points }, number) {
    const path = points.map((point, i) => (point ? `${points[i - 1] ? "L" : "M"}${x(i)},${y(point.value)}` : "")).join("");
    const dot = ({ value, href, low, high }, i) => {
      const text = `${name}, ${periods[i]}: ${format(value)}${high == null ? "" : ` (${format(low)} to ${format(high)})`}`;
      const circle = svg("circle", { class: "step match", cx: x(i), cy: y(value), r: spacing < POINT_WIDTH ? 0.5 : 3 });
      return svg(href ? "a" : "g", { ...(href ? { href, tabindex: -1 } : { role: "img" }), "aria-label": text }, svg("title", {}, text), circle);
    };
    return svg("g", { class: `line-${number}` }, svg("path", { class: "course", d: path }), points.map((point, i) => point && dot(point, i)));
  }

  return [
    svg("svg", { class: "drawing trend", viewBox: `0 0 ${width} ${HEIGHT}`, role: "group", "aria-label": title }, grid, ticks, lines.map(drawRange), lines.map(drawLine).reverse()),
    html("p", { class: "legend" }, lines.map(({ name }, number) => html("span", { class: `line-${number}` }, name))),
  ];
}
