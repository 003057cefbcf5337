// Pagination by the 1-based URL parameter `page`.

import { createElement } from "../dom.js";
import { formatInteger } from "../formatters.js";
import { buildUpdatedHref } from "../router.js";

export const PAGE_SIZE = 25;

/** Return the index of the first row of `params.page`, or 0 if that is missing or invalid. */
export function getPageOffset({ page }) {
  return /^[1-9]\d{0,6}$/.test(page) ? (page - 1) * PAGE_SIZE : 0;
}

/** Return `{ pageRows, pagination }` for page `params.page` of `rows`, or for page 1 if that is out of range. */
export function paginateRows(rows, params) {
  const requestedOffset = getPageOffset(params);
  const offset = requestedOffset < rows.length ? requestedOffset : 0;
  return { pageRows: rows.slice(offset, offset + PAGE_SIZE), pagination: renderPagination(offset, rows.length) };
}

export function renderPagination(offset, rowCount) {
  const currentPage = offset / PAGE_SIZE + 1;
  const lastPage = Math.ceil(rowCount / PAGE_SIZE);
  // On the first and last page the link is disabled and not removed, so that it keeps the focus.
  const renderLink = (label, targetPage, isEnabled) => {
    const href = buildUpdatedHref({ page: isEnabled ? targetPage : currentPage });
    return createElement("a.button", { href, "aria-disabled": !isEnabled && "true" }, label);
  };
  const rowRange = `${formatInteger(offset + 1)}–${formatInteger(Math.min(offset + PAGE_SIZE, rowCount))}`;
  return createElement(
    "div.pagination",
    {},
    createElement("p.muted", {}, `${rowRange} of ${formatInteger(rowCount)}`),
    lastPage > 1 && [
      renderLink("Previous", currentPage - 1, currentPage > 1),
      renderLink("Next", currentPage + 1, currentPage < lastPage),
    ],
  );
}
