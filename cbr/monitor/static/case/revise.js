// The form that corrects, notes or bars a case. It sends only what was edited, with what stood there
// before, so that the monitor can refuse to overwrite another's change. Unsaved edits stay in the browser.

import { json } from "../api.js";
import { draftOf } from "../drafts.js";
import { noteBy } from "../format.js";
import { aside, button, faint, html, refill } from "../parts.js";
import { author, nameField } from "../session.js";

const CLASSES = ["none", "minor", "moderate", "severe"];
const NAMES = { delay: "class of delay", note: "note", barred: "bar" };
const plain = ({ delay, note, barred }) => ({ delay: delay ?? "", note: note ?? "", barred });
const shown = (value) => (value === true ? "barred" : value ? `“${value}”` : "nothing");

// For someone who may only read.
export const describeRevision = ({ delay, note, noted_by, barred }) => [
  note ? html("p", { class: "note" }, note, " ", aside(noteBy(noted_by))) : faint("It has no note."),
  delay && html("p", {}, `Its class of delay was corrected to ${delay}.`),
  barred && html("p", {}, "It is never used as a precedent."),
];

export function reviseForm(id, sla, health, refresh) {
  const [draft, yourName, noted] = [draftOf(health.base, id, sla), nameField(), faint()];
  const edits = draft.read(); // for each field, `mine` and what was `seen`
  const controls = {
    delay: html("select", {}, ["", ...CLASSES].map((name) => html("option", { value: name }, name || "as the log has it"))),
    note: html("textarea", { rows: 4, maxlength: 10000 }),
    barred: html("input", { type: "checkbox" }),
  };
  const property = (name) => (name === "barred" ? "checked" : "value");
  const [said, conflict] = [html("span", { role: "status", class: "faint" }), html("div", { role: "alert" })];
  const clashes = () => Object.keys(edits).filter((name) => edits[name].seen !== stored[name]);
  let stored;

  function show(text) {
    for (const [name, control] of Object.entries(controls)) {
      if (edits[name]?.mine === stored[name]) delete edits[name];
      const value = edits[name]?.mine ?? stored[name];
      if (control[property(name)] !== value) control[property(name)] = value;
    }
    const unsaved = Object.keys(edits).length > 0;
    if (text !== undefined || (unsaved && !said.textContent)) said.textContent = text || (unsaved ? "Not saved yet." : "");
    const theirs = clashes().map((name) => html("p", {}, `Someone else has changed the ${NAMES[name]} to ${shown(stored[name])}.`));
    const ways = [button("Replace theirs with mine", overrule), " ", button("Keep theirs", giveWay)];
    refill(conflict, theirs.length > 0 && html("div", { class: "warning" }, theirs, ways));
  }

  function keep(text) {
    show(text);
    draft.write(edits);
  }

  function oninput({ target }) {
    const name = Object.keys(controls).find((one) => controls[one] === target);
    if (!name) return;
    edits[name] = { seen: stored[name], ...edits[name], mine: target[property(name)] };
    keep("");
  }

  function overrule() {
    for (const name of clashes()) edits[name].seen = stored[name];
    save();
  }

  function giveWay() {
    for (const name of clashes()) delete edits[name];
    keep("");
  }

  async function save(event) {
    event?.preventDefault();
    const [changes, expected] = ["mine", "seen"].map((side) => Object.fromEntries(Object.entries(edits).map(([name, edit]) => [name, edit[side]])));
    if (!Object.keys(changes).length) return show("Nothing has changed.");
    try {
      await json("cases/", { method: "PATCH", query: { id, sla, by: author() }, body: { ...changes, expected } });
      Object.assign(stored, changes);
      for (const name in changes) if (edits[name]) edits[name].seen = changes[name]; // typing may have gone on
      keep(Object.keys(edits).every((name) => edits[name].mine === stored[name]) ? "Saved." : "");
    } catch (error) {
      keep(`Not saved: ${error.message}.`);
    }
    refresh();
  }

  const scope = `under the SLA “${sla}”${health.rules.sla[sla]?.repeat ? ", in its latest cycle" : ""} `;
  const node = html(
    "form",
    { onsubmit: save, oninput },
    html("label", {}, "True class of delay ", Object.keys(health.slas).length > 1 && scope, controls.delay),
    html("label", {}, "What was done about it", controls.note),
    noted,
    html("label", {}, controls.barred, " Never use this case as a precedent"),
    yourName.node,
    html("div", {}, html("button", { type: "submit" }, "Save"), " ", said),
    conflict,
  );
  function follow(revision) {
    stored = plain(revision);
    [noted.textContent, noted.hidden] = [`Noted by ${revision.noted_by}`, !revision.noted_by];
    yourName.follow();
    show();
  }
  return { node, follow, sla };
}
