// A job's payload, result and error. What is too long to lay out is cut, and offered as a file.
import { element } from "./dom.js";
import { formatCount, textOf } from "./format.js";
import { jsonLines } from "./json.js";
import { button, muted } from "./widgets.js";

const LONGEST_SHOWN = 20000;
const DOWNLOAD_TIMEOUT_MS = 60000;

function download(fileName, text) {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob([text]));
  anchor.download = fileName;
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), DOWNLOAD_TIMEOUT_MS);
}

// `write` gives the text, and may stop once that has passed the limit that it is given.
function block(label, fileName, write) {
  const text = write(LONGEST_SHOWN);
  return [
    element("pre", { tabindex: 0, role: "group", "aria-label": label }, text.slice(0, LONGEST_SHOWN)),
    text.length > LONGEST_SHOWN && element("footer", {},
      muted(`These are the first ${formatCount(LONGEST_SHOWN)} characters.`),
      button("Download all of it", () => download(fileName, write(Infinity)))),
  ];
}

export function isShownWhole(value) {
  return jsonLines(value, LONGEST_SHOWN).length <= LONGEST_SHOWN;
}

export function jsonBlock(label, value) {
  return block(label, `${label.toLowerCase()}.json`, (limit) => jsonLines(value, limit));
}

export function textBlock(label, value) {
  return block(label, `${label.toLowerCase()}.txt`, () => textOf(value));
}
