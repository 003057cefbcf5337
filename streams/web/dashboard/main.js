// Entry point: renders the page for the current route, polls its data and reports request failures.

import { ApiError } from "./api_client.js";
import { renderBadge, renderEmptyCard, renderEmptyState, renderHeading } from "./components/display.js";
import { renderGettingStarted, renderScopeSelect } from "./components/scope_views.js";
import { createElement, patchElement } from "./dom.js";
import { fetchEnabledDomains, hasFetchedDomains } from "./domains.js";
import { formatLocalTime, formatSentence } from "./formatters.js";
import { getPage, isPageEnabled, renderMenu } from "./page_registry.js";
import { getCurrentRoute, updateParams } from "./router.js";
import { selectScope } from "./scope_selection.js";

const INITIAL_RETRY_DELAY_MS = 2000;
const RETRY_BACKOFF_FACTOR = 1.5;
const MAX_POLL_DELAY_MS = 30_000;
/** The poll delay is at least this multiple of the last refresh's duration, which limits the load on a slow server. */
const THROTTLE_FACTOR = 4;
const ERROR_TITLES_BY_STATUS = {
  0: "The server does not answer",
  401: "The token is no longer accepted",
  403: "This token may not read scores",
  422: "This address asks for something that cannot be",
  503: "Not ready yet",
};

const mainElement = document.querySelector("main");
const navElement = document.querySelector("nav");
const noticeElement = document.querySelector("#notice");
const connectionElement = document.querySelector("#connection");

let pollTimer;
/** Incremented by each refresh, so that an older refresh can discard its responses. */
let latestRefreshId = 0;
let consecutiveFailureCount = 0;
/** The `pageKey` of the displayed page and, if it shows data, its URL `hash` and the data's `loadedAtMs`. */
let displayedPage = {};

/** Load and render the current route's page, then schedule the next poll unless the tab is hidden. */
async function refreshPage() {
  clearTimeout(pollTimer);
  latestRefreshId += 1;
  const refreshId = latestRefreshId;
  const isSuperseded = () => refreshId !== latestRefreshId;
  const startMs = performance.now();
  const { hash } = location;
  const { pageName, params } = getCurrentRoute();
  const page = getPage(pageName);
  const pageKey = [pageName, params[page.idParam]].join(" ");
  let delayMs = page.pollIntervalMs;
  try {
    // After a failure, the server may have restarted with a different `domains` setting.
    if (!hasFetchedDomains() || consecutiveFailureCount > 0 || !isPageEnabled(page)) {
      await fetchEnabledDomains();
      patchElement(navElement, renderMenu(getCurrentRoute().pageName));
    }
    const { domain } = page;
    const scope = domain && isPageEnabled(page) ? await selectScope(domain, params[domain.scopeParam]) : null;
    if (isSuperseded()) return;
    if (scope?.name && !params[domain.scopeParam]) {
      // Put the default scope in the URL, so that a shared link selects the same scope.
      updateParams({ [domain.scopeParam]: scope.name }, { replaceHistory: true });
      return;
    }
    const isScopeMissing = domain && !scope?.exists;
    const data = isScopeMissing ? null : await page.fetchData(params);
    if (isSuperseded()) return;
    displayContent(pageKey, isScopeMissing ? renderMissingScope(page, scope) : page.renderContent(data, params, scope));
    displayedPage = { pageKey, hash, loadedAtMs: Date.now() };
    consecutiveFailureCount = 0;
    patchElement(noticeElement);
    patchElement(connectionElement, renderBadge("success", "Live"), renderLoadTime());
  } catch (error) {
    if (!(error instanceof ApiError)) console.error(error);
    if (isSuperseded()) return;
    displayError(page, pageKey, hash, error);
    delayMs = INITIAL_RETRY_DELAY_MS * RETRY_BACKOFF_FACTOR ** consecutiveFailureCount;
    consecutiveFailureCount += 1;
  }
  const throttleDelayMs = THROTTLE_FACTOR * (performance.now() - startMs);
  delayMs = Math.min(MAX_POLL_DELAY_MS, Math.max(delayMs, throttleDelayMs));
  if (!document.hidden) pollTimer = setTimeout(refreshPage, delayMs);
}

/** Patch `content` into <main>. If `pageKey` has changed, also reset the focus and the scroll position. */
function displayContent(pageKey, content) {
  const hasPageChanged = displayedPage.pageKey !== undefined && displayedPage.pageKey !== pageKey;
  if (hasPageChanged) mainElement.replaceChildren();
  patchElement(mainElement, content);
  mainElement.ariaBusy = null;
  if (hasPageChanged) {
    mainElement.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function renderLoadTime() {
  return createElement("span.muted", {}, formatLocalTime(displayedPage.loadedAtMs));
}

/** Render a domain's page when `scope` does not exist. `scope` is null if the domain is disabled. */
function renderMissingScope({ title, domain }, scope) {
  if (!scope) {
    const hint = `The setting “domains” leaves out ${domain.name}. Choose a page from the menu.`;
    return [renderHeading(title), renderEmptyCard("Switched off", hint)];
  }
  if (!scope.availableNames.length) {
    const instructions = renderGettingStarted(`No ${domain.scopeParam} yet`, [domain]);
    return [renderHeading(title), createElement("div.card", {}, instructions)];
  }
  const hint = ["No event names “", createElement("bdi", {}, scope.name), "”. Choose another above."];
  return [renderHeading(title, null, renderScopeSelect(scope)), renderEmptyCard(`No such ${domain.scopeParam}`, hint)];
}

/** Report a failed refresh. Displayed data stays, marked as stale, only if it was loaded for the same `hash`. */
function displayError(page, pageKey, hash, { status, message }) {
  const errorTitle = ERROR_TITLES_BY_STATUS[status] ?? "Something went wrong";
  const hint = status === 401 ? "Reload the page to enter it again." : formatSentence(message);
  const description = status === 422 ? message : `${hint} This page keeps trying.`;
  const hasStaleData = displayedPage.hash === hash;
  if (hasStaleData) {
    mainElement.ariaBusy = null;
    const notice = `${description} The figures below are from ${formatLocalTime(displayedPage.loadedAtMs)}.`;
    patchElement(noticeElement, createElement("p", {}, createElement("b", {}, `${errorTitle}. `), notice));
  } else {
    const alertCard = createElement("div.card", { role: "alert" }, renderEmptyState(errorTitle, description));
    displayContent(pageKey, [renderHeading(page.title), alertCard]);
    displayedPage = { pageKey };
    patchElement(noticeElement);
  }
  const badge = renderBadge("warning", hasStaleData ? "Stale" : "Waiting");
  patchElement(connectionElement, badge, hasStaleData && renderLoadTime());
}

function handleRouteChange() {
  const { pageName } = getCurrentRoute();
  document.title = `${getPage(pageName).title} · marketrank`;
  patchElement(navElement, renderMenu(pageName));
  mainElement.ariaBusy = "true";
  refreshPage();
}

function handleVisibilityChange() {
  if (document.hidden) {
    clearTimeout(pollTimer);
  } else {
    refreshPage();
  }
}

document.getElementById("skip").onclick = () => mainElement.focus();
document.addEventListener("visibilitychange", handleVisibilityChange);
addEventListener("hashchange", handleRouteChange);
handleRouteChange();
