// The detail pane: one call, and its replay.
import { api, badge, byId, duration, el, report, timeOf, tone } from "./dom.js";
import { download, saveCases } from "./save.js";

// More text than this is cut, since a browser lays out megabytes slowly.
const maxText = 200000;
const maxDiffRows = 2000;

const outcomes = {
  accept: "The API server takes the answer.",
  deny: "The API server denies the request.",
  fail: "The API server fails the request.",
  ignore: "The API server ignores the failure and goes on.",
};

const text = (body) => el("pre", body.length > maxText ? body.slice(0, maxText) + "\n… cut here; export the call for all of it" : body);
const part = (title, open, ...content) => el("details", { open }, el("summary", title), ...content);

function findings(call) {
  return call.findings.map((f) => el("div.finding." + tone(f.severity),
    el("div", el("b", `${f.severity} ${f.code}`), el("span.claim", f.message)),
    f.cause && el("div", el("span.quiet", "Cause: "), f.cause),
    f.fix && el("div", el("span.quiet", "Fix: "), f.fix)));
}

// sideBySide pairs each run of removed lines with the added lines after it.
function sideBySide(lines, before, after) {
  const rows = [];
  let unpaired = 0;
  for (const { op, text } of lines) {
    if (op === "+" && unpaired > 0) rows[rows.length - unpaired--][1] = el("td.added", text);
    else if (op === "+") rows.push([el("td.absent"), el("td.added", text)]);
    else if (op === "-") {
      rows.push([el("td.removed", text), el("td.absent")]);
      unpaired++;
    } else {
      rows.push([el("td", text), el("td", text)]);
      unpaired = 0;
    }
    if (rows.length === maxDiffRows) break;
  }
  return el("table.diff", el("tr", el("th", before), el("th", after)), rows.map((cells) => el("tr", cells)));
}

export function said(call) {
  return [
    ...findings(call),
    call.message && call.verdict === "denied" && el("div.finding.denied", el("b", "denied"), el("span.claim", call.message)),
    ...(call.warnings ?? []).map((warning) => el("p.quiet", "Warning: " + warning)),
  ];
}

function timings({ timing }) {
  const parts = [["webhook", timing.webhookMs], ["held", timing.heldMs], ["link", timing.linkMs], ["timeout", timing.timeoutMs]];
  return el("dl.timings", parts.filter(([name, ms]) => name === "webhook" || ms >= 0.1).map(([name, ms]) => el("div", el("dt", name), el("dd", duration(ms)))));
}

function replayed(call) {
  const { was, changed, diff, note } = call.replay;
  return el("div.replayed",
    el("h3", "Replayed as a dry run: ", changed && was !== call.verdict && [badge(was), " → "], badge(call.verdict),
      el("span.quiet", changed ? (was === call.verdict ? " with another result" : "") : " the same as recorded")),
    note && el("p.quiet", note),
    said(call),
    diff?.length ? sideBySide(diff, "recorded result", "now") : changed && call.diff?.length > 0 && sideBySide(call.diff, "sent", "result"));
}

export class Detail {
  #path = "";
  #call = null;

  clear() {
    this.#path = "";
    this.#call = null;
    byId("detail").replaceChildren();
  }

  async show(run, id) {
    const path = (this.#path = `runs/${encodeURIComponent(run)}/calls/${id}`);
    const call = await api(path);
    // News of the call in view must not take away a replay, an edit or a button that is in use.
    const again = this.#call?.id === call.id;
    if (path !== this.#path || (again && byId("work").childElementCount > 0)) return;
    this.#call = call;
    const button = (id, label, act) => el("button", { id, onclick: () => act().catch(report) }, label);
    const isConversion = call.type === "conversion";
    byId("detail").replaceChildren(el("div",
      el("h2", el("span.quiet", `${call.id} ${call.operation} `), call.object + " ", badge(call.verdict)),
      el("p.quiet", [call.webhook, call.path, isConversion ? `${call.from} → ${call.to}` : call.user, timeOf(call.time), call.dryRun && "dry run"].filter(Boolean).join(" · ")),
      again ? byId("actions") : el("div.actions", { id: "actions" },
        button("replay", "Replay", () => this.replay()),
        button("edit", "Edit and replay", async () => this.edit()),
        button("case", "Save as case", () => this.#saveCase(run, call.id)),
        button("fixture", "Save as fixture", () => this.#save()),
        button("curl", "Copy as curl", () => this.#copy())),
      el("div", { id: "work" }),
      said(call),
      el("p", outcomes[call.outcome] ?? "", call.stored && el("span.quiet", ` Read back: ${call.stored}.`),
        call.redacted && el("span.quiet", " Secret values are replaced by placeholders.")),
      call.diff?.length > 0 && sideBySide(call.diff, isConversion ? call.from : "sent", isConversion ? call.to : "after the patch"),
      timings(call),
      call.output && part("Output of the process", true, text(call.output.join("\n"))),
      part(call.verdict === "failed" && call.status ? `Response (HTTP ${call.status})` : "Response", true, text(call.response || call.body || "(none)")),
      part("Request", true, text(call.request))));
  }

  async replay(request = "") {
    if (!this.#call) return;
    const work = byId("work");
    const waiting = el("p.quiet", "Waiting for the webhook…");
    work.replaceChildren(...work.querySelectorAll("form"), waiting);
    try {
      waiting.replaceWith(replayed(await api(this.#path + "/replay", { request })));
    } catch (problem) {
      waiting.replaceWith(el("p.error", problem.message));
    }
  }

  edit() {
    if (!this.#call) return;
    const editor = el("textarea", { value: this.#call.request, rows: 16, spellcheck: false, ariaLabel: "The request, as YAML" });
    const send = (event) => {
      event.preventDefault();
      this.replay(editor.value);
    };
    editor.onkeydown = (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && send(event));
    byId("work").replaceChildren(el("form", editor, el("button.primary", { id: "send", onclick: send }, "Send (Ctrl+Enter)")));
    editor.focus();
    editor.setSelectionRange(0, 0);
    editor.scrollTop = 0;
  }

  async #save() {
    download(`call-${this.#call.id}.json`, await api(this.#path + "/export/fixture"));
  }

  async #saveCase(run, id) {
    const work = byId("work");
    const receipt = await saveCases(run, [id]).then((text) => el("p.quiet", text), (problem) => el("p.error", problem.message));
    work.replaceChildren(...work.querySelectorAll("form"), receipt);
  }

  async #copy() {
    const command = await api(this.#path + "/export/curl");
    const copied = await navigator.clipboard.writeText(command).then(() => true, () => false);
    byId("work").replaceChildren(el("p.quiet", copied ? "Copied:" : "Copy this:"), text(command));
  }
}
