// Captured text only ever becomes a text node: nothing here parses markup.

export const byId = (id) => document.getElementById(id);

// el("p.note", {title: "x"}, "text", child) makes an element. Absent children are skipped.
export function el(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const part of rest.flat()) {
    if (part instanceof Node || typeof part === "string") node.append(part);
    else if (part) Object.assign(node, part);
  }
  return node;
}

export async function api(path, sent) {
  const options = sent === undefined ? {} : { method: "POST", body: JSON.stringify(sent) };
  const response = await fetch("api/" + path, options);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function report(problem) {
  byId("problem").textContent = problem?.message ?? "";
  byId("problem").hidden = !problem;
}

export function duration(ms = 0) {
  if (ms >= 1000) return +(ms / 1000).toFixed(1) + " s";
  return (ms < 10 ? ms.toFixed(1) : Math.round(ms)) + " ms";
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hour12: false });
export const timeOf = (text) => clock.format(new Date(text));

// The class comes from a fixed list, whatever a record says.
const known = new Set(["allowed", "patched", "denied", "converted", "failed", "error", "warning", "advice"]);
export const tone = (word) => (known.has(word) ? word : "");
export const badge = (word) => el("span.badge." + tone(word), word);
