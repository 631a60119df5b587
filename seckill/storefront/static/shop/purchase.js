// Sends one purchase until its outcome is known. Its idempotency key survives a reload.

import { getPass } from "../admission/pass.js";
import { fetchJson, sleep } from "./http.js";

const BACKOFF_MS = [500, 1000, 2000, 3000, 5000, 5000];

// Caches one sale's pass, so that a click costs a single request.
export class PassCache {
  #result;
  #request;
  #expiresAt = 0;

  // `onUpdate` receives each progress event of getPass, and then its result.
  constructor(slug, onUpdate) {
    Object.assign(this, { slug, onUpdate });
  }

  expiresWithin(ms) {
    return Boolean(this.#result) && Date.now() + ms >= this.#expiresAt;
  }

  clearPass() {
    this.#result = undefined;
  }

  async getPass() {
    return this.#result && !this.expiresWithin(0) ? this.#result : this.renewPass();
  }

  renewPass() {
    this.#request ??= getPass(this.slug, this.onUpdate).then((result) => {
      this.#request = undefined;
      this.#result = result.pass && result;
      this.#expiresAt = Date.now() + result.expiresIn * 1000;
      this.onUpdate(result);
      return result;
    });
    return this.#request;
  }
}

const getStorageKey = (slug, account) => `purchase:${slug}:${account}`;

// Returns { key, quantity, price, variant, sentAt } of the request whose outcome `account` has not received, or null.
export const loadUnconfirmedRequest = (slug, account) => JSON.parse(sessionStorage.getItem(getStorageKey(slug, account)));

// Resolves to the order, or to { code }. `account` is undefined if /me has not responded yet.
export async function sendPurchase(passCache, { account, quantity, price, variant }, onRetry) {
  const { slug } = passCache;
  for (const backoffMs of BACKOFF_MS) {
    const { pass, error } = await passCache.getPass();
    if (error) {
      // After these two errors a retry is possible. After any other, /me shows whether the order exists.
      if (error !== "busy" && error !== "sign_in") sessionStorage.removeItem(getStorageKey(slug, account));
      return { code: error };
    }
    const passAccount = pass.split(".")[0];
    if ((account ??= passAccount) !== passAccount) {
      passCache.clearPass();
      return { code: "account_changed" };
    }
    const unconfirmed = loadUnconfirmedRequest(slug, account);
    const key = unconfirmed?.key ?? crypto.randomUUID();
    sessionStorage.setItem(getStorageKey(slug, account), JSON.stringify({ key, quantity, price, variant, sentAt: Date.now() }));
    const response = await fetchJson(`/api/sales/${slug}/orders`, {
      method: "POST",
      headers: { Authorization: `Bearer ${pass}`, "Idempotency-Key": key, "Content-Type": "application/json" },
      body: JSON.stringify({ quantity, price, variant: variant || undefined }),
    });
    // 401 and 429 prove that this request placed no order, but prove nothing about an earlier one.
    const isRetryable = ["busy", "too_fast", "bad_pass"].includes(response.code);
    if (!isRetryable || (response.code !== "busy" && !unconfirmed)) sessionStorage.removeItem(getStorageKey(slug, account));
    if (!isRetryable) return response;
    if (response.code === "bad_pass") {
      passCache.clearPass();
    } else {
      onRetry(response.isNetworkError ? "reconnecting" : "retrying");
      await sleep(backoffMs);
    }
  }
  return { code: "busy" };
}
