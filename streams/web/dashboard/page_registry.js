// Maps page names in the URL to pages, and renders the navigation menu.
//
// A page is an object with these properties:
//   title                               The text of its menu link and of the document title.
//   pollIntervalMs                      The delay between calls of `fetchData`.
//   fetchData(params)                   Returns the data for `renderContent`, or a promise of it.
//   renderContent(data, params, scope)  Returns the children of <main>.
//   domain                              Optional. The page is loaded only if this domain is enabled and `scope` exists.
//   parentPage                          For a detail page: the name of the menu entry to highlight.
//   idParam                             For a detail page: the parameter whose change resets focus and scroll position.

import { renderEmptyCard, renderHeading } from "./components/display.js";
import { createElement } from "./dom.js";
import { getEnabledDomains } from "./domains.js";
import { advertisersPage, lineItemsPage, usersPage } from "./pages/ads/leaderboards.js";
import { segmentsPage } from "./pages/ads/segments.js";
import { bidderDetailPage, biddersPage } from "./pages/bids/bidders.js";
import { priceTiersPage } from "./pages/bids/price_tiers.js";
import { employersPage, jobsPage, workersPage } from "./pages/labor/leaderboards.js";
import { workerDetailPage } from "./pages/labor/worker_detail.js";
import { cutoffPage } from "./pages/ratings/cutoff.js";
import { recommendationsPage, userDetailPage } from "./pages/ratings/recommendations.js";
import { clickModelPage } from "./pages/serving/click_model.js";
import { itemsPage } from "./pages/serving/leaderboards.js";
import { deadLettersPage } from "./pages/stream/dead_letters.js";
import { overviewPage } from "./pages/stream/overview.js";
import { buildHref } from "./router.js";

const MENU_GROUPS = {
  Stream: { "": overviewPage, "dead-letters": deadLettersPage },
  Labor: { workers: workersPage, employers: employersPage, jobs: jobsPage },
  Ads: { segments: segmentsPage, "line-items": lineItemsPage, advertisers: advertisersPage, users: usersPage },
  Serving: { items: itemsPage, "click-model": clickModelPage },
  Ratings: { recommendations: recommendationsPage, cutoff: cutoffPage },
  Bids: { tiers: priceTiersPage, bidders: biddersPage },
};
const DETAIL_PAGES = { worker: workerDetailPage, rater: userDetailPage, bidder: bidderDetailPage };
const PAGES_BY_NAME = new Map([...Object.values(MENU_GROUPS), DETAIL_PAGES].flatMap(Object.entries));

const notFoundPage = {
  title: "No such page",
  pollIntervalMs: 60_000,
  fetchData: () => null,
  renderContent: () => [
    renderHeading("No such page"),
    renderEmptyCard("Nothing has this address", "Choose a page from the menu."),
  ],
};

export function getPage(pageName) {
  return PAGES_BY_NAME.get(pageName) ?? notFoundPage;
}

export function isPageEnabled({ domain }) {
  return !domain || getEnabledDomains().includes(domain);
}

/** Render the menu groups of the enabled domains, and mark the link for `currentPageName`. */
export function renderMenu(currentPageName) {
  const activePageName = getPage(currentPageName).parentPage ?? currentPageName;
  const renderLink = ([pageName, { title }]) =>
    createElement("a", { href: buildHref(pageName), "aria-current": pageName === activePageName && "page" }, title);
  const enabledGroups = Object.entries(MENU_GROUPS).filter(([, pages]) => Object.values(pages).every(isPageEnabled));
  return enabledGroups.map(([groupLabel, pages]) =>
    createElement(
      "div",
      { role: "group", "aria-label": groupLabel },
      createElement("span", { "aria-hidden": "true" }, groupLabel),
      Object.entries(pages).map(renderLink),
    ),
  );
}
