// The domains that have dashboard pages, and which of them the server has enabled.
//
// A domain has a `name`, the `scopeParam` that names its scope in URLs and queries, a `scopeLabel`, the `inputTopic`
// of its simulator and a `defaultPage`. A server domain that is not declared here appears only in the overview.

import { fetchJson } from "./api_client.js";

export const LABOR = {
  name: "labor",
  scopeParam: "market",
  scopeLabel: "Market",
  inputTopic: "applications",
  defaultPage: "workers",
};
export const ADS = {
  name: "ads",
  scopeParam: "category",
  scopeLabel: "Category",
  inputTopic: "ad-events",
  defaultPage: "segments",
};
export const SERVING = {
  name: "serving",
  scopeParam: "placement",
  scopeLabel: "Placement",
  inputTopic: "displays",
  defaultPage: "items",
};
export const RATINGS = {
  name: "ratings",
  scopeParam: "catalog",
  scopeLabel: "Catalog",
  inputTopic: "ratings",
  defaultPage: "recommendations",
};
export const BIDS = {
  name: "bids",
  scopeParam: "keyword",
  scopeLabel: "Keyword",
  inputTopic: "bids",
  defaultPage: "tiers",
};
const DOMAINS = [LABOR, ADS, SERVING, RATINGS, BIDS];

/** Null until `fetchEnabledDomains` has succeeded. */
let enabledDomains = null;

/** Return the domain called `name`, or undefined if the dashboard has no pages for it. */
export function findDomain(name) {
  return DOMAINS.find((domain) => domain.name === name);
}

export async function fetchEnabledDomains() {
  const status = await fetchJson("status");
  enabledDomains = status.domains.map(findDomain).filter(Boolean);
}

export function hasFetchedDomains() {
  return enabledDomains !== null;
}

/** Return the server's enabled domains that have pages, as of the last `fetchEnabledDomains`. */
export function getEnabledDomains() {
  return enabledDomains ?? [];
}
