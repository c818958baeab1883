// The process map, with its detail and zoom.

import { address, choose } from "../address.js";
import { request } from "../api.js";
import { choice } from "../controls.js";
import { percent } from "../format.js";
import { aside, button, card, code, faint, html, refill } from "../parts.js";

const DETAIL = [["least", "main paths"], ["usual", "usual"], ["more", "more"], ["most", "most"]];
const STEP = 1.25;
const LEAST_FIT = 0.75; // smaller text cannot be read, so a wider map scrolls

export function mapScreen() {
  const controls = html("div", { class: "bar" });
  const frame = html("div", { class: "map", tabindex: 0, role: "group", "aria-label": "The map; it scrolls" });
  let fetched, scale;

  function zoom(wanted) {
    const map = frame.querySelector("svg");
    const fit = Math.min(1, frame.clientWidth / map.width.baseVal.valueInSpecifiedUnits);
    const middle = scale ? [(frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth, frame.scrollTop / frame.scrollHeight] : [0.5, 0];
    scale = wanted === "fit" ? fit : Math.min(4, Math.max(0.1, Number(wanted) || Math.max(fit, LEAST_FIT)));
    map.style.width = `${map.viewBox.baseVal.width * scale}px`;
    frame.scrollTo(middle[0] * frame.scrollWidth - frame.clientWidth / 2, middle[1] * frame.scrollHeight);
  }

  async function load({ detail }, health) {
    const state = `${detail} ${health.version}`;
    // Only the zoom has changed, unless the map has.
    const zoomed = fetched && fetched.detail === detail && fetched.zoom !== address().query.zoom;
    const text = zoomed || fetched?.state === state ? fetched.text : await (await request("map", { query: { detail } })).text();
    const zoomer = (label, to) => button(label, () => choose({ zoom: to() }, { typed: true }));
    return () => {
      const { zoom: wanted } = address().query;
      const changed = text !== fetched?.text;
      fetched = { state: zoomed ? fetched.state : state, text, detail, zoom: wanted };
      if (!health.finished && !Object.values(health.slas.default).some(Boolean)) {
        fetched = undefined;
        return refill(frame, faint("There is no case to draw yet. Load a log with ", code("cbr load"), ", or send events to ", code("POST /events"), "."));
      }
      if (changed) {
        const [left, top, map] = [frame.scrollLeft, frame.scrollTop, new DOMParser().parseFromString(text, "image/svg+xml").documentElement];
        map.style.width = `${map.viewBox.baseVal.width * (scale ?? 1)}px`;
        frame.replaceChildren(map);
        frame.scrollTo(left, top);
      }
      zoom(wanted);
      const zoomers = [zoomer("Zoom out", () => (scale / STEP).toFixed(2)), zoomer("Zoom in", () => (scale * STEP).toFixed(2)), zoomer("Fit", () => "fit")];
      refill(controls, choice("Detail", "detail", DETAIL, "usual"), html("div", { class: "bar end" }, aside(percent(scale)), zoomers));
    };
  }
  return { title: "Process map", nodes: [card("Recent cases, and where the open ones wait", controls, frame)], load, pause: 10000 };
}
