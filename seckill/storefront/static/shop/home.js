import { watchSale } from "./status.js";

const POLL_INTERVAL_MS = 15_000;

for (const card of document.querySelectorAll("[data-sale]")) watchSale(card, POLL_INTERVAL_MS);
