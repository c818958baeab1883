// The form for a what-if. A plan takes seconds, so nothing is asked until the form is sent.

import { choose } from "../address.js";
import { count } from "../format.js";
import { button, faint, html, table } from "../parts.js";

export const NO_WHAT_IF = { staff: "", arrivals: "", target: "" };
export const signed = (number) => `${number > 0 ? "+" : ""}${number}`;

// An address may have a decimal comma, or a share like 0.95.
const numberIn = (text = "") => parseFloat(text.replace(",", ".").replace("−", "-")) || "";
const targetIn = (text = "") => (text.includes("%") || numberIn(text) > 1 ? numberIn(text) : +(100 * numberIn(text)).toFixed(4) || "");

const numberBox = (attributes) => html("input", { type: "number", placeholder: 0, ...attributes });
const field = (label, input) => html("div", { class: "field" }, html("label", { for: input.id }, label), input);

export function whatIfForm({ teams, reason, baseline }, query) {
  const nameOf = ({ team }) => team ?? (teams.length > 1 ? "(none)" : "The desk");
  const staff = teams.map((team) => {
    const label = `More or fewer people: ${nameOf(team)}`;
    return numberBox({ min: -team.people, max: 1000, value: team.change || "", "aria-label": label, "data-key": label });
  });
  const arrivals = numberBox({ id: "arrivals", "data-key": "arrivals", min: -100, max: 900, step: "any", value: numberIn(query.arrivals) });
  const target = numberBox({ id: "target", "data-key": "target", min: 1, max: 100, step: "any", value: targetIn(query.target), placeholder: "none" });

  function onsubmit(event) {
    event.preventDefault();
    choose({
      staff: teams.flatMap(({ team }, i) => (+staff[i].value ? [`${team ?? "(none)"}=${signed(+staff[i].value)}`] : [])),
      arrivals: +arrivals.value ? `${signed(+arrivals.value)}%` : "",
      target: target.value && `${+target.value}%`,
    });
  }

  const needed = ({ extra_staff }) => html("b", {}, extra_staff == null ? "no number is enough" : extra_staff ? `${count(extra_staff)} more` : "no more");
  const headers = ["Team", "People", "More or fewer", ...(query.target ? [`Needs for ${targetIn(query.target)}%`] : []), "Order of work"];
  const row = (team, i) => [nameOf(team), count(team.people), staff[i], ...(query.target ? [needed(team)] : []), team.order];
  return html(
    "form",
    { class: "what-if", onsubmit },
    reason ? faint("Other staff or a target cannot be estimated, because the plan rests on precedents alone.") : table(headers, teams.map(row), { wide: true }),
    html(
      "div",
      { class: "bar" },
      field("Change in arrivals (%)", arrivals),
      !reason && field("Target share met (%)", target),
      html("button", { type: "submit", "data-key": "estimate" }, "Estimate"),
      baseline && button("Clear", () => choose(NO_WHAT_IF)),
    ),
    !reason && faint("With a target, cbr finds the fewest extra people with whom each team meets it."),
  );
}
