// Hash routing. The URL fragment holds all view state, as in #/workers?market=default&page=2.

export function getCurrentRoute() {
  const [pageName, ...queryParts] = location.hash.replace(/^#\/?/, "").split("?");
  return { pageName, params: Object.fromEntries(new URLSearchParams(queryParts.join("?"))) };
}

/** Encode `params` with a leading "?", omitting null, undefined and empty values. Returns "" if none remain. */
export function buildQueryString(params) {
  const entries = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  const query = String(new URLSearchParams(entries));
  return query && `?${query}`;
}

export function buildHref(pageName, params = {}) {
  return `#/${pageName}${buildQueryString(params)}`;
}

/** Return a link to the current page with `paramChanges` applied. A null value removes its parameter. */
export function buildUpdatedHref(paramChanges) {
  const { pageName, params } = getCurrentRoute();
  return buildHref(pageName, { ...params, ...paramChanges });
}

/** Navigate to the current page with `paramChanges` applied. `replaceHistory` adds no history entry. */
export function updateParams(paramChanges, { replaceHistory = false } = {}) {
  const href = buildUpdatedHref(paramChanges);
  if (replaceHistory) {
    location.replace(href);
  } else {
    location.assign(href);
  }
}
