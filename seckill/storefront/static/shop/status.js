// Renders a sale's public status: badge, price, units left and countdown.

import { getServerTime, renderCountdown, setText } from "./clock.js";
import { fetchJson, startPolling } from "./http.js";

const TICK_MS = 100;

// Calls `onStatus(status)` after rendering each response, and `onTick(state)` every TICK_MS.
// Returns a function that fetches the status immediately.
export function watchSale(root, intervalMs, { onStatus, onTick } = {}) {
  let status, timer;
  let isPublished = true;
  let requestCount = 0;

  // The state changes at `opens_at` and `closes_at` without waiting for the next poll.
  function computeState() {
    if (!isPublished) return "not_found";
    if (getServerTime() >= Date.parse(status.closes_at)) return "closed";
    return status.state === "upcoming" && getServerTime() >= Date.parse(status.opens_at) ? "open" : status.state;
  }

  function renderTick() {
    const state = (root.dataset.state = computeState());
    clearTimeout(timer);
    if (isPublished) {
      renderCountdown(root.querySelector(".countdown"), state === "upcoming" ? status.opens_at : status.closes_at);
      const msUntilOpening = Date.parse(status.opens_at) - getServerTime();
      timer = setTimeout(renderTick, msUntilOpening > 0 ? Math.min(msUntilOpening, TICK_MS) : TICK_MS);
    }
    onTick?.(state);
  }

  async function refreshStatus() {
    const requestNumber = ++requestCount;
    const response = await fetchJson(`/api/sales/${root.dataset.sale}`);
    if (response.code && response.code !== "not_found") return false;
    if (requestNumber !== requestCount) return true; // A later request supersedes this one.
    isPublished = !response.code;
    if (isPublished) {
      status = response;
      const progress = root.querySelector("progress");
      progress.max = Math.max(progress.max, status.units_left);
      progress.value = status.units_left;
      setText(root.querySelector("[data-left]"), status.units_left);
      renderPrice(root.querySelector(".price"), status);
      onStatus?.(status);
    }
    renderTick();
    return true;
  }

  startPolling(refreshStatus, intervalMs);
  return refreshStatus;
}

function renderPrice(element, { price, currency }) {
  if (Number(price) === Number(element.dataset.price)) return;
  element.dataset.price = price;
  // maximumFractionDigits prevents rounding in a currency that the browser displays without decimals.
  const options = { style: "currency", currency, maximumFractionDigits: 3 };
  const label = element.querySelector("strong");
  setText(label, Number(price) ? Number(price).toLocaleString(document.documentElement.lang, options) : label.dataset.free);
  const [cents, usualCents] = [price, element.dataset.usualPrice].map((amount) => Math.round(amount * 100));
  const percent = Math.max(0, Math.floor((100 * (usualCents - cents)) / usualCents));
  for (const discount of element.querySelectorAll("[data-discount]")) discount.hidden = !percent;
  const saving = element.querySelector(".saving");
  if (saving) setText(saving, saving.textContent.replace(/\d+/, percent));
}
