// The plan for the next weeks, beside a what-if. It is computed once for each question, and not at each refresh.

import { href } from "../address.js";
import { json } from "../api.js";
import { PAGE, choice, groupChoice, groupIn, select } from "../controls.js";
import { count, sentence, when } from "../format.js";
import { button, card, code, faint, html, keyed, link, refill, terms } from "../parts.js";
import { oneSlaChoice, slaIn } from "../screens/tickets.js";
import { groupName, groupTable, onlyGroup, planChart, planTiles, sum, weekTable } from "./figures.js";
import { NO_WHAT_IF, whatIfForm } from "./what_if.js";

const WEEKS = [2, 4, 8, 13, 26].map((weeks) => [String(weeks), `${weeks} weeks`]);
const CHARTS = [["breaches", "Breaches in each week, with their 80% range"], ["open", "Backlog at the end of each week"], ["arrivals", "Arrivals in each week"]];
const PASSING = [0, 401, 429, 503]; // refusals after which the next refresh asks again
const MEANINGS = [
  ["Breaches", "The deadlines that are missed in a week, by new cases too. Four times in five, the number falls in the range."],
  ["Weeks", "They count from the moment of the plan, and are named by their first day."],
  ["What-if", "An estimate, and no promise. It assumes that a new person works like the team's others from the first day, and that nobody speeds up under pressure."],
  ["People", "Those who had a case of the team in the last two weeks. A team is listed only if its cases wait for its people."],
];

// A target is always counted by team.
const questionIn = ({ weeks, staff, arrivals, target, at, ...query }) =>
  ({ weeks, by: target ? "" : groupIn(query), sla: slaIn(query), staff, arrivals, target, at, details: true });

function describeRefusal(message, query, health) {
  const hasWhatIf = Object.keys(NO_WHAT_IF).some((name) => query[name]);
  const advice = hasWhatIf ? link(href("plan", { ...query, ...NO_WHAT_IF }), "Clear the what-if") : !health.finished && ["Load past cases with ", code("cbr load"), "."];
  return html("p", { class: "warning" }, sentence(`there is no plan: ${message}`), " ", advice);
}

export function planScreen(refresh) {
  const [choices, showing, tiles] = ["contents", "contents", "tiles"].map((name) => html("div", { class: name }));
  const [notes, form, byGroup, byWeek, ...charts] = Array.from({ length: 4 + CHARTS.length }, () => html("div"));
  const status = html("span", { class: "faint", role: "status" });
  const [chartCards, groupCard, weekCard] = [CHARTS.map(([, title], i) => card(title, charts[i])), card("Each group", byGroup), card("Each week", byWeek)];
  const results = html(
    "div",
    { class: "cards plan", hidden: true },
    tiles,
    html("div", { class: "pair" }, card("What if…", form), chartCards[0]),
    groupCard,
    html("div", { class: "pair" }, chartCards.slice(1)),
    weekCard,
  );
  let latest; // the last question, with the promise of its answer
  let formPlan; // the form is drawn once for each plan, so that a refresh does not end the typing

  function fetchPlan(question) {
    const key = JSON.stringify(question);
    if (latest?.key === key) return latest.answer;
    latest?.controller.abort();
    const controller = new AbortController();
    const answer = json("plan", { query: question, signal: controller.signal }).catch((error) => {
      if (!PASSING.includes(error.status)) return { refusal: error.message };
      if (latest?.answer === answer) [latest, status.textContent] = [undefined, ""];
      throw error;
    });
    latest = { key, answer, controller };
    status.textContent = "Working out the plan…";
    results.classList.add("outdated");
    return answer;
  }

  function drawPlan(plan, query) {
    const versions = plan.baseline ? [{ name: "As it is", rows: plan.baseline }, { name: "What-if", rows: plan.rows }] : [{ name: "As it is", rows: plan.rows }];
    const rows = versions.flatMap((version) => version.rows);
    const [column] = Object.keys(rows[0]?.groups ?? {});
    const weeks = [...new Set(rows.map((row) => row.week))].sort();
    // The groups in most trouble come first, and keep their places whatever the what-if.
    const asItIs = Map.groupBy(versions[0].rows, groupName);
    const breaches = (name) => sum(asItIs.get(name) ?? [], "breaches");
    const groups = [...new Set(rows.map(groupName))].sort((a, b) => breaches(b) - breaches(a));
    const group = groups.includes(query.group) ? query.group : groups[0];
    const [chosen, subject] = [onlyGroup(versions, group), column ? `${group}: ` : ""];

    refill(showing, column && select("Charts for", groups.map((name) => [name, name]), group, (name) => ({ group: name })));
    refill(tiles, planTiles(versions));
    if (formPlan !== plan) {
      const key = form.contains(document.activeElement) && document.activeElement.dataset.key;
      form.replaceChildren(whatIfForm((formPlan = plan), query));
      if (key) keyed(form, key)?.focus({ preventScroll: true });
    }
    groupCard.hidden = !column;
    const rest = groups.length > PAGE && faint(`These are the ${PAGE} with the most breaches, of ${count(groups.length)}.`);
    refill(byGroup, column && groupTable(versions, column, groups.slice(0, PAGE), (name) => href("plan", { ...query, group: name })), rest);
    CHARTS.forEach(([field, title], i) => {
      refill(chartCards[i].firstChild, subject + title);
      refill(charts[i], weeks.length > 0 && planChart(subject + title, chosen, weeks, field, charts[i].clientWidth));
    });
    refill(weekCard.firstChild, `${subject}Each week`);
    refill(byWeek, weekTable(chosen, weeks));
  }

  async function load(query, health) {
    const [{ columns }, plan] = await Promise.all([json("columns"), fetchPlan(questionIn(query))]);
    return () => {
      refill(choices, choice("Looking ahead", "weeks", WEEKS, "4"), !query.target && groupChoice(columns), oneSlaChoice(query, health));
      status.textContent = plan.refusal ? "" : `As of ${when(plan.at)}`;
      results.classList.remove("outdated");
      results.hidden = Boolean(plan.refusal);
      if (plan.refusal) {
        refill(showing);
        return refill(notes, describeRefusal(plan.refusal, query, health));
      }
      refill(notes, plan.reason ? html("p", { class: "warning" }, plan.notes.join(" "), " The figures are estimates.") : faint(plan.notes.join(" ")));
      drawPlan(plan, query);
    };
  }

  function update() {
    if (latest) latest.key = undefined;
    refresh();
  }
  const bar = html("div", { class: "bar" }, choices, showing, html("div", { class: "bar end" }, status, button("Update", update)));
  return { title: "Plan", nodes: [bar, notes, results, card("What the figures mean", terms(MEANINGS))], load, pause: 3000 };
}
