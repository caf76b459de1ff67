// @ts-check
// Files that the page hands to the browser's downloads.
import { api, el } from "./dom.js";

/**
 * @typedef {object} Cases
 * @property {string} name
 * @property {string} content The file, in base64.
 * @property {number} cases
 * @property {number} leftOut How many calls gave no case.
 * @property {string} reason Why the first of those did not.
 */

/**
 * @param {string} name
 * @param {BlobPart} content
 */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * Saves one case for each request among the calls.
 * @param {string} run
 * @param {number[]} ids
 * @returns {Promise<string>} What to tell the user.
 */
export async function saveCases(run, ids) {
  /** @type {Cases} */
  const made = await api(`runs/${encodeURIComponent(run)}/cases`, ids);
  download(made.name, Uint8Array.from(atob(made.content), (byte) => byte.charCodeAt(0)));

  const next = made.cases === 1 ? "Put it in the project's cases directory" : `It has ${made.cases} cases. Unpack it in the project`;
  const leftOut = made.leftOut > 0 ? ` Calls left out: ${made.leftOut}; ${made.reason}.` : "";
  return `Saved ${made.name}. ${next}, and run whdev test --update.${leftOut}`;
}
