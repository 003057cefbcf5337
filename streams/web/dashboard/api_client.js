// Client for the /v1 routes. If the user entered a token as the Basic password, the browser attaches it.

import { buildQueryString } from "./router.js";

const REQUEST_TIMEOUT_MS = 20_000;

/** The server's URL with a trailing slash, including any path prefix of a reverse proxy. */
export const BASE_URL = new URL(".", location.origin + location.pathname).href;

export class ApiError extends Error {
  /** `status` is the HTTP status code, or 0 if no response arrived. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Return the JSON body of GET /v1/`path`. Throws ApiError on a network error, a timeout or an error status. */
export async function fetchJson(path, params = {}) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(`${BASE_URL}v1/${path}${buildQueryString(params)}`, { signal }).catch(() => null);
  if (!response) throw new ApiError(0, "check that marketrank is running");
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) {
    throw new ApiError(response.status, body?.detail ?? `the answer has status ${response.status}`);
  }
  return body;
}

/** Like `fetchJson`, but return null for status 404. */
export async function fetchOptionalJson(path, params) {
  try {
    return await fetchJson(path, params);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
