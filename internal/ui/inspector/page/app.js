// Wiring: the run's state, the stream of calls, and the keyboard.
import { Detail } from "./detail.js";
import { api, byId, el, report, timeOf } from "./dom.js";
import { showHeld } from "./held.js";
import { CallList } from "./list.js";
import { saveCases } from "./save.js";

let state = { runs: [] };
let run = "";
let following = new AbortController();
let unreachable = false;

const detail = new Detail();
const list = new CallList((call) => detail.show(run, call.id).catch(report), showEmpty);

function showEmpty({ calls, shown }) {
  const live = run === state.run && state.status;
  byId("list").hidden = !shown.length;
  byId("cases").disabled = !shown.length;
  byId("empty").hidden = shown.length > 0;
  if (shown.length) {
    if (!list.selected) list.select(shown.at(-1));
    return;
  }
  let advice = [el("p", "This run has no calls.")];
  if (calls.length) advice = [el("p", "No call matches the search and the filter.")];
  else if (live) {
    advice = [el("h2", "No calls yet"), el("p", "Make a request that the webhook matches:"), el("pre", live.try || "kubectl apply -f OBJECT.yaml"),
      el("p.quiet", "If nothing arrives, this says why:"), el("pre", "whdev why -f OBJECT.yaml")];
  }
  const next = el("div", advice);
  if (byId("empty").textContent !== next.textContent) byId("empty").replaceChildren(next);
}

function take(event) {
  if (event.event === "call") list.add(event);
  else if (event.event === "error") report(event);
  else {
    list.update(event);
    if (list.selected?.id === event.id) detail.show(run, event.id).catch(report);
  }
}

async function follow(id) {
  following.abort();
  const { signal } = (following = new AbortController());
  run = id;
  byId("saved").hidden = true;
  list.clear();
  detail.clear();
  const response = await fetch(`api/runs/${encodeURIComponent(id)}/calls`, { signal });
  if (!response.ok) throw new Error(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) take(JSON.parse(line));
  }
}

function open(id) {
  follow(id).catch((problem) => problem.name === "AbortError" || problem instanceof TypeError || report(problem));
}

function replaceIfChanged(parent, children) {
  if (parent.textContent !== children.map((child) => child.textContent).join("")) parent.replaceChildren(...children);
}

function showState() {
  replaceIfChanged(byId("run"), state.runs.map((one) => el("option", { value: one.run }, `run ${one.run} · ${one.alive ? "live" : new Date(one.started).toLocaleDateString() + " " + timeOf(one.started)}`)));
  byId("run").value = run;
  const shown = state.runs.find((one) => one.run === run) ?? {};
  const live = run === state.run ? state.status : undefined;
  const facts = { context: shown.context, route: shown.route, link: live?.link, build: live?.build, to: shown.to, scope: shown.scope };
  const isTrouble = (name, value) => (name === "link" && value !== "connected") || (name === "build" && value !== "running");
  replaceIfChanged(byId("facts"), Object.entries(facts).filter(([, value]) => value)
    .map(([name, value]) => el("div", el("dt", name), el(isTrouble(name, value) ? "dd.warning" : "dd", { title: value }, value))));
  byId("controls").hidden = !live;
  byId("controls").classList.toggle("active", Boolean(state.rule.hold || state.rule.fault));
  showHeld(state.held);
}

function showRule({ fault, hold, match }) {
  if (![...byId("fault").options].some((option) => option.value === fault)) byId("fault").append(el("option", fault));
  byId("fault").value = fault;
  byId("hold").checked = hold;
  byId("match").value = match;
}

async function poll() {
  try {
    const before = JSON.stringify(state.rule);
    state = await api("state");
    if (before !== JSON.stringify(state.rule) && !byId("controls").contains(document.activeElement)) showRule(state.rule);
    if (unreachable) report(null);
    unreachable = false;
    if (!run) open(state.run);
    showState();
    if (!list.calls.length) list.draw();
  } catch {
    unreachable = true;
    report(new Error("whdev has ended. Its calls are kept: open them with whdev ui."));
  }
  setTimeout(poll, state.rule?.hold && !unreachable ? 150 : 1000);
}

byId("run").oninput = () => {
  open(byId("run").value);
  showState();
};
byId("cases").onclick = async () => {
  const saved = byId("saved");
  saved.hidden = false;
  saved.textContent = "Saving…";
  saved.textContent = await saveCases(run, list.shown.map((call) => call.id)).catch((problem) => problem.message);
};
byId("controls").oninput = () => api("rule", { fault: byId("fault").value, hold: byId("hold").checked, match: byId("match").value }).catch(report);

addEventListener("keydown", (event) => {
  if (event.key === "Escape") return byId("list").focus();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const inList = event.target === document.body || event.target === byId("list");
  const moves = { j: 1, k: -1, ...(inList && { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity }) };
  const actions = { "/": () => byId("search").focus(), r: () => detail.replay(), e: () => detail.edit() };
  const act = event.key in moves ? () => list.move(moves[event.key]) : actions[event.key];
  if (!act) return;
  event.preventDefault();
  act();
});
matchMedia("(prefers-color-scheme: dark)").onchange = () => list.draw();

poll();
