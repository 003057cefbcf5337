// Stateless display components. A `variant` is a color class: accent, success, warning, danger or neutral.

import { createElement } from "../dom.js";

const BIDI_CONTROL_CHARACTERS = /[\u202a-\u202e\u2066-\u2069]/g;

/** Render untrusted `text` in a <bdi>. Bidirectional control characters, which could spoof an id, become U+FFFD. */
export function renderUntrustedText(text) {
  return createElement("bdi", {}, text.replace(BIDI_CONTROL_CHARACTERS, "\ufffd"));
}

/** Render `id` truncated to one line, as a link if `href` is given. */
export function renderIdentifier(id, href) {
  return createElement(href ? "a.identifier" : "span.identifier", { href, title: id }, renderUntrustedText(id));
}

export function renderHeading(title, description, ...controls) {
  const titleBlock = createElement(
    "div",
    {},
    createElement("h1", {}, title),
    createElement("p.muted", {}, description),
  );
  return createElement("div.heading", {}, titleBlock, createElement("div.controls", {}, controls));
}

export function renderCard(title, subtitle, ...children) {
  const header = createElement(
    "div.card-header",
    {},
    createElement("h2", {}, title),
    subtitle && createElement("p.muted", {}, subtitle),
  );
  return createElement("section.card", { "aria-label": title }, header, children);
}

/** Render a row of cards. Each of `statistics` is `{ label, value, caption }`. */
export function renderStatistics(...statistics) {
  const renderStatistic = ({ label, value, caption }) =>
    createElement(
      "div.card",
      {},
      createElement("dt", {}, label),
      createElement("dd.statistic-value", {}, value),
      createElement("dd.muted", {}, caption),
    );
  return createElement("dl.statistics", {}, statistics.map(renderStatistic));
}

export function renderBadge(variant, text) {
  return createElement(`span.badge.${variant}`, {}, text);
}

export function renderEmptyState(title, hint, ...children) {
  return createElement(
    "div.empty-state",
    {},
    createElement("h2", {}, title),
    createElement("p.muted", {}, hint),
    children,
  );
}

export function renderEmptyCard(title, hint, ...children) {
  return createElement("div.card", {}, renderEmptyState(title, hint, ...children));
}

/** Render a bar filled to the magnitude of `fraction`, at most 1. A negative `fraction` has the danger color. */
export function renderMeter(fraction) {
  const width = `${100 * Math.min(1, Math.abs(fraction || 0))}%`;
  const variant = fraction < 0 ? "danger" : "accent";
  return createElement(`span.meter.${variant}`, { "aria-hidden": "true" }, createElement("span", { style: { width } }));
}

/** Each of `bars` is `{ label, value, valueText }`. A bar with `maxValue` has the full width. */
export function renderBarList(bars, maxValue = Math.max(...bars.map((bar) => Math.abs(bar.value)))) {
  const renderBar = ({ label, value, valueText }) =>
    createElement(
      "li",
      {},
      createElement("span", {}, label),
      createElement("b", {}, valueText),
      renderMeter(value / maxValue),
    );
  return createElement("ul.bars", {}, bars.map(renderBar));
}

/** Render the list element `selector` with one <li> for each of `items`. */
export function renderList(selector, items) {
  const listItems = items.map((item) => createElement("li", {}, item));
  return createElement(selector, {}, listItems);
}

/**
 * Render `rows` as a table. `getRowKey(row)` identifies a row between renders.
 *
 * A column has a `label` and `renderCell(row)`. It may have a `type` (subject, rank, text, or by default number),
 * a `header` that is displayed instead of `label`, and `isSorted`.
 */
export function renderTable(label, columns, rows, getRowKey) {
  const renderRow = (row) => {
    const cells = columns.map((column) => renderDataCell(column, row));
    return createElement("tr", { "data-key": getRowKey(row) }, cells);
  };
  const head = createElement("thead", {}, createElement("tr", {}, columns.map(renderHeaderCell)));
  const body = createElement("tbody", {}, rows.map(renderRow));
  return createElement("div.table", {}, createElement("table", { "aria-label": label }, head, body));
}

function renderHeaderCell({ type = "number", label, header, isSorted }) {
  return createElement(`th.${type}`, { scope: "col", "aria-sort": isSorted && "descending" }, header ?? label);
}

function renderDataCell({ type = "number", label, renderCell }, row) {
  return createElement(`td.${type}`, { "data-label": label }, renderCell(row));
}

export function renderDisclosure(summary, ...children) {
  return createElement("details", {}, createElement("summary", {}, summary), children);
}
