// Selects the scope that a domain's page displays.

import { fetchJson } from "./api_client.js";

const lastScopeNameByDomain = new Map();
/** The `scopes` of the last successful response from /v1/scopes. */
let cachedScopes = [];

/**
 * Return `{ domain, name, availableNames, exists }` for the scope of `domain` to display.
 *
 * `name` is `requestedName` if that is set, else the last selected scope, else the scope with the most events.
 */
export async function selectScope(domain, requestedName) {
  try {
    cachedScopes = (await fetchJson("scopes")).scopes;
  } catch (error) {
    // /v1/scopes returns 503 while any shard is restoring, but the scopes of other shards can still be queried.
    if (error.status !== 503 || !requestedName) throw error;
    return { domain, name: requestedName, availableNames: listScopeNames(cachedScopes, domain), exists: true };
  }
  const availableNames = listScopeNames(cachedScopes, domain);
  const lastName = availableNames.find((name) => name === lastScopeNameByDomain.get(domain));
  const [largestName] = listScopeNames(sortByEventCount(cachedScopes), domain);
  const name = requestedName || lastName || largestName;
  lastScopeNameByDomain.set(domain, name);
  return { domain, name, availableNames, exists: availableNames.includes(name) };
}

/** Return a copy of the scope summaries `scopes` in descending order of event count. */
export function sortByEventCount(scopes) {
  return scopes.toSorted((left, right) => right.events - left.events);
}

function listScopeNames(scopes, domain) {
  return scopes.filter((summary) => summary.domain === domain.name).map((summary) => summary.scope);
}
