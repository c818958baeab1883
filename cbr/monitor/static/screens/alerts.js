// The alerts, and their acknowledgement.

import { href } from "../address.js";
import { json } from "../api.js";
import { PAGE, choice, offsetIn, pager, searchBox, slaChoice } from "../controls.js";
import { count, counted, percent, when } from "../format.js";
import { aside, button, card, caseLink, code, faint, html, keyed, link, pill, refill, table, tell, time } from "../parts.js";
import { author, mayWrite, nameField } from "../session.js";

const STATUS = [["", "all"], ["false", "open"], ["true", "acknowledged"]];
const KINDS = [["", "any"], ["at_risk", "at risk"], ["overdue", "overdue"], ["bottleneck", "bottleneck"], ["digest", "digest"]];
const filtersIn = ({ kind, sla, search, digest }) => ({ kind, sla, search: search?.trim(), digest });

// An alert's own message gives its time in UTC, so one about a case is worded here.
export function alertWords({ kind, verdict, message, sla }) {
  if (!verdict) return message;
  const [under, step] = [sla === "default" ? "" : `${sla}: `, `“${verdict.last_activity}”`];
  const due = verdict.due ? when(verdict.due) : "its deadline";
  if (verdict.state === "finished") return `${under}Missed ${due}, and ${under ? "its clock stopped" : "finished"} with ${step}.`;
  if (kind === "overdue") return `${under}Overdue since ${due}; its last step was ${step}.`;
  return `${under}${percent(Math.min(verdict.p_late, 0.99))} likely to miss ${due}, after ${step}.`;
}

export const acknowledgement = (one) => `acknowledged${one.acknowledged_by ? ` by ${one.acknowledged_by}` : ""}`;

const refusal = ({ refused_by }) => refused_by.length > 0 && pill("overdue", `refused by ${refused_by.join(", ")}`);

function subject({ id, sla, counts, bottleneck, ...one }) {
  if (one.case != null) return caseLink(one.case, sla, `case ${id}`);
  if (counts) {
    const total = counts.at_risk + counts.overdue;
    return total ? link(href("alerts", { digest: id }), `Its ${counted(total, "case")}`) : null;
  }
  const { column, group, step } = bottleneck;
  const where = [column && `${column}=${group ?? ""}`, step && `activity=${step}`].filter(Boolean);
  return link(href("cases", { sla, by: column, where }), "Its cases", `cases ${id}`);
}

export function alertsScreen(refresh) {
  const [filters, actions, pages] = ["contents", "contents", "bar end"].map((name) => html("div", { class: name }));
  const [list, search] = [html("div"), searchBox("Case, step or team")];
  const name = nameField();
  // "Acknowledge all" covers the alerts up to the newest when these filters were chosen. The list
  // goes on refreshing, but later alerts are included only when the user says so.
  let covered = {};
  let waiting; // the alerts as last drawn: the newest that is covered, and the newest of all

  async function acknowledge(id, query) {
    try {
      tell("");
      return await json(`alerts/${id}/ack`, { method: "POST", query: { ...query, by: author() } });
    } catch (error) {
      tell(`Not acknowledged: ${error.message}.`);
    }
  }

  // The row stays, so that a second click meets no other alert. The keyboard goes on to the next.
  async function acknowledgeOne(id) {
    const done = await acknowledge(id);
    const pressed = done && keyed(list, `ack ${id}`);
    if (!pressed) return;
    const buttons = [...list.querySelectorAll("tbody button")];
    const [focused, said] = [pressed === document.activeElement, status(done)];
    pressed.replaceWith(said);
    if (focused) (buttons[buttons.indexOf(pressed) + 1] ?? said).focus({ preventScroll: true });
    refresh({ asked: false });
  }

  async function acknowledgeAll() {
    if (await acknowledge(waiting.covered, { earlier: true, ...covered.filters })) refresh();
  }

  function includeLater() {
    covered.upTo = waiting.newest;
    refresh();
  }

  const status = (one) =>
    one.acknowledged
      ? html("span", { class: "faint done", tabindex: -1, "data-key": `ack ${one.id}` }, acknowledgement(one))
      : !mayWrite() ? aside("open") : button("Acknowledge", () => acknowledgeOne(one.id), { "data-key": `ack ${one.id}` });

  async function load(query, health) {
    search.follow();
    const wanted = filtersIn(query);
    // The open ones are asked for first, so that none is acknowledged before it could be seen.
    const open = await json("alerts", { query: { ...wanted, acknowledged: false, limit: 1 } });
    const newest = open.alerts[0]?.id ?? 0;
    const upTo = JSON.stringify(wanted) === JSON.stringify(covered.filters) ? covered.upTo : newest;
    const seen = newest <= upTo ? open : await json("alerts", { query: { ...wanted, acknowledged: false, up_to: upTo, limit: 1 } });
    const page = await json("alerts", { query: { ...wanted, acknowledged: query.acknowledged, offset: offsetIn(query), limit: PAGE } });
    const details = ({ verdict }) => health.shown.filter((title) => verdict?.[title]).map((title) => `${title}: ${verdict[title]}`).join(" · ");
    const row = (one) => [subject(one), pill(one.kind), time(one.at), [alertWords(one), faint(details(one)), refusal(one)], status(one)];
    const none = Object.values(wanted).some(Boolean) || query.acknowledged
      ? !page.total && faint("No alert matches. ", link("#alerts", "See all alerts"), ".")
      : page.alerts.every((one) => one.counts) &&
        faint("An alert comes when a case is likely to be late, or overdue. To get them in chat or mail, serve with ", code("--notify"), ".");
    const digest = query.digest && faint("These are the alerts that the digest stands for. ", link("#alerts", "See all alerts", "all"), ".");
    return () => {
      [covered, waiting] = [{ filters: wanted, upTo }, { covered: seen.alerts[0]?.id, newest }];
      name.follow();
      refill(filters, choice("Status", "acknowledged", STATUS), choice("Kind", "kind", KINDS), slaChoice(health, "all"));
      const [disabled, later] = [!seen.total || query.acknowledged === "true", open.total - seen.total];
      refill(actions, mayWrite() && [
        button(`Acknowledge all ${count(seen.total)} open`, acknowledgeAll, { disabled, "data-key": "all" }),
        later > 0 && button(`Include ${count(later)} that arrived since`, includeLater, { "data-key": "include" }),
      ]);
      refill(pages, pager(query, page.total));
      refill(list, digest, page.total > 0 && table(["About", "Kind", "Raised", "What", "Status"], page.alerts.map(row)), none);
    };
  }
  const bars = [html("div", { class: "bar" }, search.node, filters, name.node), html("div", { class: "bar" }, actions, pages)];
  return { title: "Alerts", nodes: [card(null, bars, list)], load, pause: 700 };
}
