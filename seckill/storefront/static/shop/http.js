// JSON requests and polling.

import { syncClock } from "./clock.js";

const REQUEST_TIMEOUT_MS = 15_000;

// Resolves to the response body, or to { code: "busy" } if there is none to parse. It never rejects.
export async function fetchJson(url, options) {
  const startedAt = performance.now();
  try {
    const body = await (await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) })).json();
    if (body.server_time) syncClock(body.server_time, performance.now() - startedAt);
    return body.status >= 500 ? { code: "busy" } : body;
  } catch (error) {
    // TypeError is a failed connection. The others are a timeout, or a proxy's HTML error page.
    return { code: "busy", isNetworkError: error instanceof TypeError };
  }
}

// Waits from `minFactor` to 1.5 times `ms`. The jitter keeps clients from retrying simultaneously.
export function sleep(ms, minFactor = 0.5) {
  const factor = minFactor + Math.random() * (1.5 - minFactor);
  return new Promise((resolve) => setTimeout(resolve, ms * factor));
}

// Calls `refresh` about every `intervalMs` while the tab is visible, with backoff while it resolves to false.
export async function startPolling(refresh, intervalMs) {
  for (let failureCount = 0; ; await sleep(intervalMs * 2 ** Math.min(failureCount, 3))) {
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    failureCount = (await refresh()) ? 0 : failureCount + 1;
  }
}
