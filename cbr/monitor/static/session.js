// Who is using the dashboard: signing in and out, and the name that is recorded with changes.

import { json } from "./api.js";
import { forgetDrafts } from "./drafts.js";
import { sentence } from "./format.js";
import { button, card, code, faint, html, refill, tell } from "./parts.js";

// As `GET /session` last gave it.
export const user = { access: null, name: null, signed_in: false };
export const mayWrite = () => user.access === "write";
const rememberedName = () => localStorage.getItem("name") ?? "";

// The monitor uses this only if it knows no other name, as when it has no token.
export const author = () => (user.name ? "" : rememberedName().trim());

export function nameField() {
  const input = html("input", { id: "name", maxlength: 200, autocomplete: "name", oninput: () => localStorage.setItem("name", input.value) });
  const node = html("div", { class: "field", hidden: true }, html("label", { for: "name" }, "Your name"), input);
  function follow() {
    node.hidden = Boolean(user.name) || !mayWrite();
    if (input.value !== rememberedName()) input.value = rememberedName();
  }
  return { node, follow };
}

export function signInForm(onSignedIn) {
  const token = html("input", { type: "password", required: true, autocomplete: "current-password" });
  const name = html("input", { maxlength: 200, autocomplete: "username", value: rememberedName() });
  const problem = html("p", { role: "alert", class: "bad" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await json("session", { method: "POST", body: { token: token.value, name: name.value } });
      localStorage.setItem("name", name.value.trim());
      onSignedIn();
    } catch (error) {
      problem.textContent = sentence(error.message);
      (error.status === 422 ? name : token).select();
    }
  }
  const field = (label, input) => html("label", { class: "field" }, label, input);
  const fields = [!user.name && field("Your name", name), field("Token", token)];
  const form = html("form", { onsubmit }, fields, problem, html("button", { type: "submit" }, "Sign in"));
  const advice = faint("Ask whoever runs this monitor for the value of ", code("--token"), " or ", code("--read-token"), ". Your name is recorded with your notes and acknowledgements.");
  return { node: card(null, html("h1", {}, "Sign in"), advice, form), focus: () => (name.value || user.name ? token : name).focus() };
}

export function showUser(node, onSignedOut) {
  async function signOut() {
    try {
      await json("session", { method: "DELETE" });
      forgetDrafts(); // the next person may use the same browser
      localStorage.removeItem("name");
      onSignedOut();
    } catch (error) {
      tell(`Not signed out: ${error.message}.`);
    }
  }
  const label = [user.name, user.access === "read" && "read-only"].filter(Boolean).join(" · ");
  refill(node, user.access && [label, user.signed_in && button("Sign out", signOut)]);
}
