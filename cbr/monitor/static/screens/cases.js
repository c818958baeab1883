// The list of open cases, and the search among the others.

import { address, choose, href } from "../address.js";
import { json } from "../api.js";
import { PAGE, choice, download, offsetIn, pager, rangeControls, searchBox, select, slaChoice, sortingHeader, whereControls } from "../controls.js";
import { count, fromNow, percent, workSpan } from "../format.js";
import { aside, button, card, caseLink, faint, html, link, meter, noteCell, pill, refill, table, time } from "../parts.js";
import { noOpenCases } from "./outlook.js";
import { TICKET_LISTS, describeList, ticketFilters, ticketQuery, ticketTable } from "./tickets.js";

const AMONG = [
  ["", "open"], ...Object.entries(TICKET_LISTS).map(([name, { label }]) => [name, label]),
  ["corrected", "corrected"], ["barred", "barred"], ["noted", "with a note"],
];
const STATES = [
  ["", "any"], ["at_risk", "at risk"], ["overdue,dormant", "overdue"], ["dormant", "dormant"],
  ["no_estimate", "no estimate"], ["on_track", "on track"], ["at_risk,no_estimate,on_track", "not yet overdue"],
];
const chances = (percents, word) => [["", "any"], ...percents.map((bound) => [String(bound / 100), `${bound}% or ${word}`])];
const DUE = [["", "any time"], ["1h", "1 hour"], ["4h", "4 hours"], ["1d", "24 hours"], ["2d", "2 days"], ["7d", "7 days"]];
const NEWS = [["", "new or not"], ["any", "anything new"], ["opened", "newly opened"], ["at_risk", "newly at risk"], ["overdue", "newly overdue"]];
const FILTERS = ["search", "state", "min_p_late", "max_p_late", "due_within", "new", "urgent", "where"];
const FEW = 10; // finished cases under the open ones
const URGENT = 10; // in their own section

const asked = (query) => Object.fromEntries([...FILTERS, "sla", "sort", "show"].map((name) => [name, query[name]]));
const isTicketList = (among) => Object.hasOwn(TICKET_LISTS, among);

// Why a case cannot be taken up now, if it cannot.
const phaseOf = (one, held) => (one.paused ? "paused" : held.includes(one.case) ? "on hold" : one.in_progress ? "in progress" : null);

function urgentSection({ cases, total, held, shown, at }, query) {
  const entry = (one) => html("li", {}, [
    caseLink(one.case, one.sla, `urgent ${one.sla} ${one.case}`),
    [pill(one.state), " ", aside(phaseOf(one, held) ?? "waiting")],
    one.due && `due ${fromNow(one.due, at)}`,
    aside([query.sla === "all" && `SLA: ${one.sla}`, ...shown.map((name) => one[name])].filter(Boolean).join(" · ")),
  ].map((cell) => html("span", {}, cell)));
  const all = href("cases", { urgent: true, where: query.where, sla: query.sla, show: query.show, by: query.by });
  return html(
    "section",
    { class: "urgent", "aria-label": "Urgent" },
    html("h2", {}, `Urgent: ${count(total)} `, aside("overdue with the top priority, or at risk while in progress")),
    html("ul", {}, cases.map(entry)),
    total > cases.length && html("p", {}, link(all, `See all ${count(total)}`)),
  );
}

function describeOrder({ order_note }, query) {
  if (query.sort) return faint("Sorted by a column. ", link(href("cases", { ...query, sort: "", offset: "" }), "Back to the work order"), ".");
  return faint(order_note ?? "In the work order: the cases that lose most by waiting come first, for the work that they need.", " Cases in progress, paused or on hold come last.");
}

function openTable({ cases, held, shown, at }, query) {
  // A search or a filter other than the team's may leave out the case that is really next.
  const isWholeQueue = !query.sort && !offsetIn(query) && !FILTERS.some((name) => name !== "where" && query[name]);
  const isNext = (one) => isWholeQueue && one === cases[0] && !phaseOf(one, held);
  const work = [
    ["If started now", "p_late_if_started", (one) => (phaseOf(one, held) ? null : percent(one.p_late_if_started)), "-p_late_if_started"],
    ["Work needed", "work_s", (one) => workSpan(one.work_s)],
  ];
  const columns = [
    ["Case", "case", (one) => [caseLink(one.case, one.sla), isNext(one) && [" ", pill("next")]]],
    ...(query.sla === "all" ? [["SLA", "sla", (one) => one.sla]] : []),
    ...shown.map((name) => [name.replace(/^case:/, ""), name, (one) => one[name]]),
    ["State", "state", (one) => [pill(one.state), phaseOf(one, held) && faint(phaseOf(one, held))]],
    ["Chance of lateness", "p_late", (one) => meter(one.p_late, one.state), "-p_late"],
    ...(cases.some((one) => one.work_s != null) ? work : []),
    ["Delay", "delay", (one) => one.delay, "-delay"],
    ["Due", "due", (one) => one.due && [time(one.due), faint(fromNow(one.due, at))]],
    ["Expected finish", "expected_finish", (one) => one.expected_finish && [time(one.expected_finish), faint(fromNow(one.expected_finish, at))]],
    ["Last step", "last_activity", (one) => [one.last_activity, faint(fromNow(one.last_event, at))]],
  ];
  const headers = columns.map(([label, field, , first]) => sortingHeader(label, field, query.sort, first));
  return table(headers, cases.map((one) => columns.map(([, , cell]) => cell(one))));
}

function foundTable(cases) {
  const row = ({ revision, corrections, ...one }) => [
    caseLink(one.case),
    [one.finished ? pill("finished") : "open", " ", revision.barred && pill("barred")],
    time(one.started),
    [one.last_activity, faint(time(one.last_event))],
    Object.entries(corrections).map(([sla, delay]) => (sla === "default" ? delay : `${sla}: ${delay}`)).join("; ") || null,
    noteCell(revision.note, revision.noted_by),
  ];
  return table(["Case", "State", "Started", "Last step", "Corrected to", "Note"], cases.map(row));
}

function columnBoxes(columns, shown) {
  const toggle = (name) => () => {
    const others = shown.filter((one) => one !== name);
    const show = shown.includes(name) ? others : [...shown, name];
    const sort = address().query.sort?.replace(/^-/, "") === name ? { sort: "" } : {};
    choose({ show: show.length ? show : [""], ...sort });
  };
  const box = (name) => html("input", { type: "checkbox", checked: shown.includes(name), onchange: toggle(name), "data-key": `show ${name}` });
  return columns.map((name) => html("label", {}, box(name), " ", name));
}

function downloadList() {
  const { query } = address();
  return isTicketList(query.among) ? download("tickets.csv", ticketQuery(query)) : download("cases.csv", asked(query));
}

export function casesScreen() {
  const [filters, news, pages, boxes] = ["contents", "contents", "bar end", "bar"].map((name) => html("div", { class: name }));
  const [list, others, search] = [html("div"), html("div", { class: "cards" }), searchBox("Case, step or column")];
  const [save, more] = [button("Download CSV", downloadList), html("details", {}, html("summary", {}, "Columns"), boxes)];
  const urgent = html("div");
  const range = rangeControls("Period");
  // The lists have different columns, so an order does not carry over.
  const among = (query) => select("Cases", AMONG, query.among ?? "", (value) => ({ among: value, sort: "" }));
  const loadColumns = (query) => json("columns", { query: { by: query.by } });

  function showTools(kind) {
    [save.hidden, more.hidden, range.node.hidden] = [kind === "revised", kind !== "open", kind !== "tickets"];
    if (kind !== "open") for (const node of [news, urgent, others]) refill(node);
  }

  async function loadTickets(query, health) {
    const [page, { team }] = await Promise.all([json("tickets", { query: { ...ticketQuery(query), offset: offsetIn(query), limit: PAGE } }), loadColumns(query)]);
    const none = ["search", "where", "outcome", "since", "until"].some((name) => query[name]) || query.among !== "finished"
      ? faint("No ticket matches. ", link(href("cases", { among: "finished", sla: query.sla }), "See all finished ones"), ".")
      : faint("No case has finished yet. Load past ones with cbr load.");
    return () => {
      showTools("tickets");
      refill(filters, among(query), whereControls(query, query.by ?? team, page.values), ticketFilters(query, health));
      range.follow(query, health);
      refill(pages, pager(query, page.total));
      refill(list, page.total ? [describeList(query, health), ticketTable(page, query, health)] : none);
    };
  }

  async function loadRevised(query) {
    const wanted = { search: query.search, among: query.among, where: query.where, offset: offsetIn(query), limit: PAGE };
    const [found, { team, values }] = await Promise.all([json("search", { query: wanted }), loadColumns(query)]);
    const none = query.search || query.where
      ? faint("No such case matches. ", link(href("cases", { among: query.among }), "Clear the filters"), ".")
      : faint("There is none yet. To correct, bar or note a case, open its page.");
    return () => {
      showTools("revised");
      refill(filters, among(query), whereControls(query, query.by ?? team, values));
      refill(pages, pager(query, found.total));
      refill(list, found.total ? foundTable(found.cases) : none);
    };
  }

  async function loadOpen(query, health) {
    const [page, urgentPage, { columns, team, values }] = await Promise.all([
      json("cases", { query: { ...asked(query), offset: offsetIn(query), limit: PAGE } }),
      json("cases", { query: { urgent: true, where: query.where, sla: query.sla, show: query.show, limit: URGENT } }),
      loadColumns(query),
    ]);
    // A condition on a field of the verdicts, such as `state`, cannot hold for a finished case.
    const finished = query.search?.trim() && (await json("search", { query: { search: query.search, where: query.where, limit: FEW } })
      .catch((error) => (error.status === 422 ? null : Promise.reject(error))));
    const none = FILTERS.some((name) => query[name])
      ? faint("No open case matches. ", link(href("cases", { sla: query.sla, show: query.show }), "Clear the filters"), ".")
      : noOpenCases();
    const all = href("cases", { among: "finished", search: query.search, where: query.where, by: query.by });
    const rest = finished?.total > FEW && faint(link(all, "See all of them"));
    return () => {
      showTools("open");
      refill(
        filters, among(query), whereControls(query, query.by ?? team, values), slaChoice(health, "default"), choice("State", "state", STATES),
        choice("Chance", "min_p_late", chances([20, 50, 80, 90], "more")), choice("Chance at most", "max_p_late", chances([20, 50, 80, 90, 99], "less")),
        choice("Due within", "due_within", DUE),
      );
      const lift = query.urgent && button("Only urgent ✕", () => choose({ urgent: "" }), { "aria-label": "Remove the filter on urgent cases" });
      refill(news, choice("Since yesterday", "new", NEWS), lift);
      refill(urgent, urgentPage.total > 0 && !query.urgent && urgentSection(urgentPage, query));
      refill(boxes, columnBoxes(columns, page.shown));
      refill(pages, pager(query, page.total));
      refill(list, page.total ? [describeOrder(page, query), openTable(page, query)] : none);
      refill(others, finished?.total > 0 && card("Finished cases that match", foundTable(finished.cases), rest));
    };
  }

  function load(query, health) {
    search.follow();
    return (isTicketList(query.among) ? loadTickets : query.among ? loadRevised : loadOpen)(query, health);
  }
  range.node.hidden = true;
  const bars = [html("div", { class: "bar" }, search.node, filters), html("div", { class: "bar" }, range.node, news, save, more, pages)];
  return { title: "Cases", nodes: [card(null, bars, urgent, list), others], load, pause: 700 };
}
