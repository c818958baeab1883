// Under the measure `graph`: the case's steps beside each nearest precedent's, move by move.

import { inWorkingTime, slaSpan } from "../format.js";
import { aside, caseLink, faint, html, table } from "../parts.js";

const MOVES = { match: "same", replace: "replaced", drop: "only this case", insert: "only the precedent" };

export const isAligned = (one) => one.explanation.alignments.length > 0;

export function alignments({ explanation, sla }, health) {
  const step = (name, wait_s) => name && [name, wait_s != null && aside(` after ${slaSpan(wait_s, inWorkingTime(health, sla))}`)];
  const row = (move) => [
    step(move.step, move.wait_s),
    step(move.precedent_step, move.precedent_wait_s),
    move.kind === "match" ? aside(MOVES.match) : html("b", {}, MOVES[move.kind]),
    move.cost ? move.cost.toFixed(2) : null,
  ];
  const part = (one) => [
    html("h3", {}, "With ", caseLink(one.case, sla, `aligned ${one.case}`), aside(` at a cost of ${one.cost.toFixed(2)}`)),
    table(["This case", "Precedent", "Step", "Cost"], one.moves.map(row), { wide: true }),
  ];
  return [faint("A step that differs has a cost, and so has the gap in time on a link that both took."), explanation.alignments.slice(0, 3).map(part)];
}
