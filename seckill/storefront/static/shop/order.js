// The order page: renders the countdown, and replaces the page's sections when the order changes.

import { getServerTime, localizeTimes, renderCountdown } from "./clock.js";
import { renderCountry } from "./delivery.js";
import { fetchJson, startPolling } from "./http.js";

const POLL_INTERVAL_MS = 3000;
const IDLE_POLL_INTERVAL_MS = 30_000; // While no payment or expiry is expected.
const TICK_MS = 100;

const getOrder = () => document.getElementById("order-header").dataset;
let polledAt = -Infinity;
let isFormEdited = Boolean(document.querySelector("#delivery :is(.errorlist, .error)"));

async function refreshOrder() {
  const order = getOrder();
  const isChangeExpected = "paying" in order || getServerTime() >= Date.parse(order.payBy);
  if (!isChangeExpected && Date.now() - polledAt < IDLE_POLL_INTERVAL_MS) return true;
  const { version } = await fetchJson(order.statusUrl);
  if (!version || (version !== order.version && !(await replaceSections()))) return false;
  polledAt = Date.now();
  return true;
}

// A reload would discard an address that is being typed, so the delivery form is kept while it is in use.
async function replaceSections() {
  const html = await fetch(location.pathname + location.search).then((response) => response.text()).catch(() => "");
  const sections = new DOMParser().parseFromString(html, "text/html").querySelectorAll(".order > [id]");
  for (const section of sections) {
    const current = document.getElementById(section.id);
    const isInUse = "editable" in section.dataset && (isFormEdited || current.contains(document.activeElement));
    if (!isInUse) current.replaceWith(section);
  }
  localizeTimes();
  renderCountry();
  return sections.length > 0;
}

addEventListener("input", () => (isFormEdited = true));
addEventListener("focus", () => (polledAt = -Infinity)); // The order may have changed in another tab.
setInterval(() => {
  const countdown = document.querySelector(".countdown");
  if (countdown && Number.isFinite(getServerTime())) renderCountdown(countdown, getOrder().payBy);
}, TICK_MS);
startPolling(refreshOrder, POLL_INTERVAL_MS);
