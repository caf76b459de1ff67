// Answers that wait for the user, each with its deadline.
import { api, badge, byId, el } from "./dom.js";

const cards = new Map();

function card({ id, detail }) {
  const verdict = el("select", { ariaLabel: "Verdict" }, el("option", "allow"), el("option", "deny"));
  const message = el("input", { type: "text", value: detail.message ?? "", placeholder: "why it is denied", ariaLabel: "Message" });
  const patch = el("textarea", { value: detail.patch, rows: 9, spellcheck: false, ariaLabel: "JSON patch" });
  const problem = el("p.error");
  verdict.value = detail.verdict === "denied" ? "deny" : "allow";
  verdict.oninput = () => {
    message.hidden = verdict.value === "allow";
    patch.hidden = !message.hidden || detail.type !== "mutating";
  };
  verdict.oninput();
  const release = (edit) => async () => {
    try {
      await api("held/" + id, edit());
    } catch (error) {
      problem.textContent = error.message;
    }
  };
  const edited = () => ({ allowed: verdict.value === "allow", message: message.value, patch: patch.hidden ? null : JSON.parse(patch.value || "null") });
  return el("div.card",
    el("h3", "Held: ", `${detail.operation} ${detail.object} `, badge(detail.verdict), el("span.left")),
    patch,
    el("div.actions", verdict, message,
      el("button.primary.send", { onclick: release(edited) }, "Send this answer"),
      el("button.pass", { onclick: release(() => null) }, "Send the webhook's own")),
    problem);
}

export function showHeld(all) {
  for (const [id, node] of cards) {
    if (all.some((held) => held.id === id)) continue;
    node.remove();
    cards.delete(id);
  }
  for (const held of all) {
    if (!cards.has(held.id)) cards.set(held.id, byId("held").appendChild(card(held)));
    cards.get(held.id).querySelector(".left").textContent = ` ${Math.max(0, Math.round((held.deadline - Date.now()) / 1000))} s left`;
  }
}
