// The lists of finished tickets, and of the tickets behind each of the report's figures.

import { href } from "../address.js";
import { choice, select, sortingHeader } from "../controls.js";
import { rangeIn } from "../days.js";
import { inWorkingTime, slaSpan } from "../format.js";
import { aside, caseLink, faint, noteCell, pill, table, time } from "../parts.js";

// For each value of `among`, the report's figures that it lists, and how the sentence about it goes on.
export const TICKET_LISTS = {
  finished: { label: "finished", figure: ["finished", "discarded"], that: "whose clock stopped in the period" },
  met: { label: "met", figure: ["met"], that: "whose clock stopped on time in the period" },
  breached: { label: "breached", figure: ["breached"], that: "that passed their deadline in the period, even if they are still open" },
  decided: { label: "met or breached", figure: ["met", "breached"], that: "that stopped on time or passed their deadline in the period" },
  worked: { label: "finished, not discarded", figure: ["finished"], that: "whose clock stopped in the period, except merged and cancelled ones" },
  opened: { label: "opened", figure: ["opened"], that: "whose clock started in the period" },
  backlog: { label: "in the backlog", figure: ["backlog"], that: "whose clock had not stopped at the end of the period" },
};
const OUTCOMES = [["", "any"], ["met", "met"], ["breached", "breached"], ["running", "still running"], ["discarded", "discarded"], ["no_deadline", "no deadline"]];

// These lists are of one SLA at a time.
export const slaIn = (query) => (query.sla === "all" ? undefined : query.sla) ?? "default";

export const ticketQuery = ({ among, where, by, outcome, search, sort, ...query }) =>
  ({ figure: TICKET_LISTS[among].figure, sla: slaIn(query), ...rangeIn(query), where, by, outcome, search, sort });

export const ticketsHref = (among, { sla, ...query }) => href("cases", { among, sla: sla === "default" ? "" : sla, ...query });

export function oneSlaChoice(query, health) {
  const names = Object.keys(health.slas).map((name) => [name, name]);
  return names.length > 1 && select("SLA", names, slaIn(query), (sla) => ({ sla: sla === "default" ? "" : sla }));
}

export const ticketFilters = (query, health) => [oneSlaChoice(query, health), choice("Outcome", "outcome", OUTCOMES)];

export function describeList(query, health) {
  const cycles = health.rules.sla[slaIn(query)]?.repeat && " This SLA repeats, so a ticket has a row for each cycle.";
  return faint(`These are the tickets ${TICKET_LISTS[query.among].that}. Days are counted in ${health.clocks[slaIn(query)].zone}.`, cycles);
}

// The cells that say how a clock has run, each with its header and the field to sort by.
export const clockColumns = (working) => [
  ["Outcome", "outcome", (clock) => pill(clock.outcome)],
  ["Started", "started", (clock) => time(clock.started)],
  ["Due", "due", (clock) => time(clock.due)],
  ["Stopped", "ended", (clock) => (clock.ended ? time(clock.ended) : aside("not yet"))],
  [working ? "Working time" : "Time", "took_s", (clock) => [slaSpan(clock.took_s, working), clock.allowed_s != null && aside(` of ${slaSpan(clock.allowed_s, working)}`)]],
];

export function ticketTable({ tickets, shown }, query, health) {
  const columns = [
    ["Case", "case", (ticket) => caseLink(ticket.case, ticket.sla, `${ticket.case} ${ticket.started}`)],
    ...shown.map((name) => [name.replace(/^case:/, ""), name, (ticket) => ticket[name]]),
    ...clockColumns(inWorkingTime(health, slaIn(query))),
  ];
  const hasNotes = tickets.some((ticket) => ticket.note);
  const headers = [...columns.map(([label, field]) => sortingHeader(label, field, query.sort)), ...(hasNotes ? ["Note"] : [])];
  const row = (ticket) => [...columns.map(([, , cell]) => cell(ticket)), ...(hasNotes ? [noteCell(ticket.note, ticket.noted_by)] : [])];
  return table(headers, tickets.map(row));
}
