// The list draws only the rows in view, so its length does not matter.
import { badge, byId, duration, el, timeOf, tone } from "./dom.js";
import { plot } from "./plot.js";

const rowHeight = 46;
const maxCalls = 200000;

export class CallList {
  calls = [];
  byId = new Map();
  shown = []; // oldest first
  selected = null;
  #scheduled = false;
  #added = 0;
  #rows = new Map(); // the nodes in view, which a redraw keeps so that none changes under the pointer

  constructor(onSelect, onDraw) {
    this.onSelect = onSelect;
    this.onDraw = onDraw;
    byId("list").addEventListener("scroll", () => this.draw());
    addEventListener("resize", () => this.draw());
    for (const id of ["search", "verdict"]) byId(id).addEventListener("input", () => this.filter());
  }

  clear() {
    this.calls = [];
    this.byId.clear();
    this.selected = null;
    this.filter();
  }

  add(call) {
    if (this.byId.has(call.id)) return;
    this.calls.push(call);
    this.byId.set(call.id, call);
    if (this.picks(call)) {
      this.shown.push(call);
      this.#added++;
    }
    if (this.calls.length > maxCalls) {
      for (const old of this.calls.splice(0, maxCalls / 10)) this.byId.delete(old.id);
      this.filter();
    }
    this.draw();
  }

  update({ id, findings }) {
    const call = this.byId.get(id);
    if (!call || !findings) return;
    const was = this.picks(call);
    call.findings = [...call.findings.filter((old) => !findings.some((f) => f.code === old.code)), ...findings];
    call.text = undefined;
    this.#rows.delete(call);
    if (was === this.picks(call)) this.draw();
    else this.filter();
  }

  picks(call) {
    if (this.verdict === "findings" ? !call.findings.length : this.verdict && call.verdict !== this.verdict) return false;
    if (!this.words.length) return true;
    call.text ??= [call.id, call.type, call.webhook, call.operation, call.object, call.user, call.verdict, call.message, call.path,
      ...call.findings.flatMap((f) => [f.code, f.message])].join(" ").toLowerCase();
    return this.words.every((word) => call.text.includes(word));
  }

  filter() {
    this.verdict = byId("verdict").value;
    this.words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    this.shown = this.calls.filter((call) => this.picks(call));
    this.draw();
  }

  select(call) {
    this.selected = call;
    this.draw();
    this.onSelect(call);
  }

  // move goes down the list, to older calls, for a positive step.
  move(step) {
    const from = this.shown.lastIndexOf(this.selected);
    const at = from < 0 ? this.shown.length - 1 : Math.min(Math.max(from - step, 0), this.shown.length - 1);
    if (at < 0) return;
    const list = byId("list");
    const top = (this.shown.length - 1 - at) * rowHeight;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + rowHeight - list.clientHeight));
    this.select(this.shown[at]);
  }

  draw() {
    if (this.#scheduled) return;
    this.#scheduled = true;
    requestAnimationFrame(() => {
      this.#scheduled = false;
      this.#drawNow();
    });
  }

  #drawNow() {
    const list = byId("list");
    const total = this.shown.length;
    byId("rows").style.height = total * rowHeight + "px";
    if (list.scrollTop > 0) list.scrollTop += this.#added * rowHeight; // what the user is reading stays put
    this.#added = 0;
    this.onDraw(this);
    const first = Math.max(0, Math.floor(list.scrollTop / rowHeight) - 2);
    const last = Math.min(total, first + Math.ceil(list.clientHeight / rowHeight) + 5);
    const rows = new Map();
    for (let i = first; i < last; i++) {
      const call = this.shown[total - 1 - i];
      const row = this.#rows.get(call) ?? this.#row(call);
      row.style.top = i * rowHeight + "px";
      row.ariaSelected = String(call === this.selected);
      rows.set(call, row);
    }
    this.#rows = rows;
    byId("rows").replaceChildren(...rows.values());
    list.setAttribute("aria-activedescendant", this.selected ? "call-" + this.selected.id : "");
    byId("count").textContent = (total === this.calls.length ? "" : total + " of ") + this.calls.length + (this.calls.length === 1 ? " call" : " calls");
    plot(byId("plot"), this.shown, this.selected, (call) => this.select(call));
  }

  #row(call) {
    const finding = call.findings[0];
    return el("div.row", { id: "call-" + call.id, role: "option", onmousedown: () => this.select(call) },
      el("span.id", String(call.id)),
      el("span.what", el("span.quiet", call.operation + " "), call.object),
      badge(call.verdict),
      el("span.sub", finding && el("span." + tone(finding.severity), finding.code + " "), `${timeOf(call.time)} · ${call.type} · ${call.webhook}`),
      el("span.took", duration(call.timing.webhookMs)));
  }
}
