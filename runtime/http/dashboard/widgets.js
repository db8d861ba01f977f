// The parts that several views share.
import { secondsUntil } from "./api.js";
import { element } from "./dom.js";
import { firstLine, formatDistance, formatMoment, sentence } from "./format.js";

export function link(address, ...children) {
  return element("a", { href: address }, children);
}

export function button(label, action, attributes = {}) {
  return element("button", { type: "button", onclick: action, ...attributes }, label);
}

export function muted(...children) {
  return element("span", { class: "muted" }, children);
}

// `tone` is the state whose color it takes.
export function badge(label, tone = label) {
  return element("span", { class: `badge ${tone}` }, label);
}

export function relativeTime(time) {
  return element("time", { datetime: time, title: formatMoment(time) }, formatDistance(secondsUntil(time)));
}

export function progressBar({ fraction, note }) {
  return element("div", { class: "progress" },
    element("progress", { value: fraction, "aria-label": "Progress" }),
    element("span", { class: "percentage" }, `${Math.floor(fraction * 100 + 1e-6)}%`),
    muted(firstLine(note)));
}

export function pageHeading(title, remark, actions) {
  return element("header", { class: "heading" },
    element("div", {}, element("h1", {}, title), remark && element("p", { class: "muted" }, remark)),
    element("div", { class: "actions" }, actions));
}

export function card(title, remark, ...children) {
  return element("section", { key: title, class: "card", "aria-label": title },
    element("header", {}, element("h2", {}, title), remark && muted(remark)),
    children);
}

export function emptyState(title, advice) {
  return element("div", { class: "empty" }, element("strong", {}, title), element("p", { class: "muted" }, advice));
}

// Shown in place of a feed that has no value yet.
export function placeholder({ error }) {
  if (error) {
    return emptyState("This cannot be shown", sentence(error.message));
  }
  return element("p", { class: "empty muted" }, "Loading…");
}

// A column has a `label`, a `cell` that describes one item, and perhaps a `kind` for the style sheet.
// Columns that are false are left out.
export function table(name, columns, items, keyOf) {
  const shown = columns.filter(Boolean);
  const heading = ({ label, kind }) =>
    element("th", { scope: "col", class: kind },
      element("span", { class: kind === "commands" && "visually-hidden" }, label));
  const row = (item, place) =>
    element("tr", { key: keyOf(item, place) }, shown.map(({ label, kind, cell }) =>
      element("td", { class: kind, "data-label": label }, cell(item))));
  return element("table", { class: name.toLowerCase(), "aria-label": name },
    element("thead", {}, element("tr", {}, shown.map(heading))),
    element("tbody", {}, items.map(row)));
}

// A list holds still while it is in use, so that a click cannot land on a row that has just slid under the pointer.
export function isTableInUse() {
  const rows = document.querySelector("main tbody");
  if (!rows) {
    return false;
  }
  const isPointedAt = matchMedia("(hover: hover)").matches && rows.matches(":hover");
  const isSelected = getSelection().type === "Range" && getSelection().containsNode(rows, true);
  return isPointedAt || isSelected || rows.querySelector(":focus-visible") !== null;
}
