// The sale page. renderPage() derives it from the public status and the buyer's /me response.
// The texts are the page's <template> elements, selected by message code.

import { formatTime, getServerTime, localizeTimes, setText } from "./clock.js";
import { fetchJson } from "./http.js";
import { PassCache, loadUnconfirmedRequest, sendPurchase } from "./purchase.js";
import { watchSale } from "./status.js";
import { getSelectedVariant, isSelectedVariantSoldOut, picker, renderVariants, selectVariant } from "./variants.js";

const POLL_INTERVAL_MS = 2000;
const PASS_RENEWAL_MARGIN_MS = 60_000;
const MAX_RESUME_AGE_MS = 120_000; // An older unconfirmed request is sent again only after a click.
const PRICE_CHANGE_DELAY_MS = 1500; // A click this soon after a price change was meant for the old price.
const STATE_REJECTION_TTL_MS = 5000; // By then the status is newer than the rejection.
const ENDED_STATES = ["sold_out", "closed", "not_found"];
const STATE_REJECTIONS = ["not_open", "paused", ...ENDED_STATES];
const STATE_DEPENDENT_CODES = ["too_few", "price_changed", "your_turn", "turn_expired", ...STATE_REJECTIONS];
const TIME_UNITS = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];

const getElement = (id) => document.getElementById(id);
const root = document.querySelector("[data-sale]");
const [form, messageList, signInLink, payLink, freeOrderLink] = ["buy", "messages", "sign-in", "pay", "free-order"].map(getElement);
const slug = root.dataset.sale;
const hasWaitingRoom = "room" in root.dataset;
const passCache = new PassCache(slug, handlePassUpdate);

let state = root.dataset.state;
let limit = Number(form.quantity.max);
let buyer; // The /me response. null if nobody is signed in; undefined until the first response.
let buyerRequestCount = 0;
let buyerVersion = 0; // The request number that `buyer` reflects. Responses may arrive out of order.
let notice = {}; // The progress or result of the latest request: { code, createdAt, place }.
let isBuying = false;
let priceChangedAt = -Infinity;
let renderedMessages;

const hasEnded = () => ENDED_STATES.includes(state);
const isUnconfirmed = () => notice.code === "busy";
const isAtLimit = () => buyer?.remaining_limit === 0;

function canBuy() {
  if (isBuying || notice.code?.startsWith("queued") || Date.now() - priceChangedAt < PRICE_CHANGE_DELAY_MS) return false;
  return isUnconfirmed() || (state === "open" && !isAtLimit() && !isSelectedVariantSoldOut());
}

function renderPage() {
  // /me returns 404 for an unpublished sale, so its last response may be stale.
  const orders = (state !== "not_found" && buyer?.orders) || [];
  const pending = orders.filter((order) => order.status === "pending");
  const payable = pending.find((order) => getServerTime() < Date.parse(order.pay_by));
  payLink.hidden = !payable;
  if (payable) payLink.href = payable.url + payLink.dataset.query;
  const paid = orders.filter((order) => order.status === "paid");
  const isFree = !Number(form.price.value);
  freeOrderLink.hidden = !(isFree && paid.length) || pending.length > 0;
  if (paid.length) freeOrderLink.href = paid.at(-1).url + payLink.dataset.query;
  // The retry of an unconfirmed request has the same idempotency key, so it needs the same variant.
  picker.disabled = isBuying || (isUnconfirmed() && Boolean(loadUnconfirmedRequest(slug, buyer?.account)));
  signInLink.hidden = buyer !== null || hasEnded();
  const isOffered = !hasEnded() && !isAtLimit() && !(payable && state === "all_held");
  form.hidden = buyer === null || !(isOffered || isBuying || isUnconfirmed());
  form.querySelector("button").ariaDisabled = !canBuy();
  form.querySelector(".field").hidden = limit === 1;
  // An unconfirmed request may already count toward the limit, and its retry needs the same quantity.
  const maxQuantity = isBuying || isUnconfirmed() ? limit : Math.max(1, buyer?.remaining_limit ?? limit);
  if (Number(form.quantity.max) !== maxQuantity) {
    form.quantity.max = maxQuantity;
    if (form.quantity.valueAsNumber > maxQuantity) form.quantity.value = maxQuantity;
  }

  let orderCode;
  if (pending.length) orderCode = payable ? "ordered" : "overdue";
  else if (paid.length && isFree) orderCode = "delivery" in root.dataset ? "free_with_delivery" : "free";
  else if (paid.length) orderCode = "paid";
  else if (orders.length && !isBuying) orderCode = orders.at(-1).status === "expired" ? "expired" : "cancelled";
  const variants = [...new Set((pending.length ? pending : paid).map((order) => order.variant))].join(", ");
  const values = { limit, place: notice.place, time: payable && formatTime(payable.pay_by), orderCode, variants };
  renderMessages([orderCode, selectMessageCode(pending.length > 0 || !freeOrderLink.hidden)].filter(Boolean), values);
}

// Selects the message that follows the one about the buyer's orders.
function selectMessageCode(hasOrderToFinish) {
  if (isBuying || isUnconfirmed()) return notice.code;
  if (!navigator.onLine) return "offline";
  if (state === "not_found") return buyer?.orders.length ? "not_found_with_order" : state;
  if (isAtLimit()) return hasOrderToFinish || hasEnded() ? undefined : "limit_reached";
  const hasStateMessage = Boolean(getElement(`message-${state}`));
  if (hasStateMessage && (hasEnded() || !notice.code || STATE_DEPENDENT_CODES.includes(notice.code))) {
    return hasOrderToFinish ? undefined : state;
  }
  if (isSelectedVariantSoldOut() && (notice.code === "too_few" || (!notice.code && !hasOrderToFinish))) return "variant_sold_out";
  return notice.code;
}

function renderMessages(codes, values) {
  const serialized = JSON.stringify([codes, values]);
  if (renderedMessages === serialized) return; // A screen reader announces every DOM change.
  renderedMessages = serialized;
  const messages = codes.map((code) => {
    const message = (getElement(`message-${code}`) ?? getElement("message-invalid")).content.firstElementChild.cloneNode(true);
    const body = message.querySelector("[data-body]");
    body.textContent = body.textContent.replace(/{(\w+)}/g, (_, name) => values[name]);
    if (code === values.orderCode && values.variants) message.querySelector("strong").append(` · ${values.variants}`);
    message.dataset.code = code;
    return message;
  });
  messageList.replaceChildren(...messages);
  if (isBuying) messageList.scrollIntoView({ block: "nearest" });
}

function setNotice(code, place) {
  notice = { code, place, createdAt: Date.now() };
  renderPage();
}

function handleStatus(status) {
  if (Number(status.price) !== Number(form.price.value)) {
    form.price.value = status.price;
    priceChangedAt = Date.now();
    if (!notice.code) setNotice("price_changed");
  }
  renderVariants(status.variants);
  getElement("time-to-pay").parentElement.hidden = !Number(status.price);
  // Poll /me only for buyers with orders, whose number the stock bounds.
  if (buyer === undefined || buyer?.orders.length || status.limit_per_buyer !== limit) refreshBuyer();
  limit = status.limit_per_buyer;
  setText(getElement("limit"), limit);
  const [unitSeconds, unit] = TIME_UNITS.find(([seconds]) => status.pay_within_seconds % seconds === 0);
  const unitFormat = new Intl.NumberFormat(document.documentElement.lang, { style: "unit", unit, unitDisplay: "long" });
  setText(getElement("time-to-pay"), unitFormat.format(status.pay_within_seconds / unitSeconds));
  root.querySelector("#opens-at time").dateTime = status.opens_at;
  root.querySelector("#closes-at time").dateTime = status.closes_at;
  localizeTimes();
}

function handleTick(newState) {
  if (newState !== state) {
    const hadEnded = hasEnded();
    state = newState;
    if (STATE_DEPENDENT_CODES.includes(notice.code) && !["your_turn", "price_changed"].includes(notice.code)) notice = {};
    if (hadEnded) prefetchPass(); // The sale was restocked, extended or published again.
  }
  if (STATE_REJECTIONS.includes(notice.code) && Date.now() - notice.createdAt > STATE_REJECTION_TTL_MS) notice = {};
  if (hasWaitingRoom) {
    if (notice.code === "your_turn" && passCache.expiresWithin(0)) notice = { code: "turn_expired" };
  } else if (passCache.expiresWithin(PASS_RENEWAL_MARGIN_MS) && !document.hidden && !hasEnded() && !isAtLimit()) {
    passCache.renewPass();
  }
  renderPage();
}

function handlePassUpdate({ step, state: roomState, place, pass, error }) {
  if (error === "sign_in" || error === "limit_reached") refreshBuyer();
  if (isUnconfirmed()) return;
  if (step === "challenge") setNotice("checking");
  else if (step === "waiting") setNotice(`queued_${roomState}`, place);
  else if (isBuying) setNotice(step ?? "ordering");
  else if (pass && hasWaitingRoom) setNotice("your_turn");
  else if (error) setNotice(["busy", "sign_in", "limit_reached"].includes(error) ? undefined : error);
  else if (pass && !["price_changed", "account_changed"].includes(notice.code)) setNotice();
}

function prefetchPass() {
  if (buyer !== null && !isAtLimit() && !hasEnded()) passCache.getPass();
}

// Authenticates with the session cookie, so the response describes the account that is signed in now.
async function refreshBuyer() {
  const requestNumber = ++buyerRequestCount;
  const response = await fetchJson(`/api/sales/${slug}/me`);
  if (response.code && response.code !== "bad_pass") return;
  if (requestNumber < buyerVersion) return;
  buyerVersion = requestNumber;
  const previous = buyer;
  buyer = response.code ? null : response;
  for (const link of document.querySelectorAll("[data-signed]")) link.hidden = link.dataset.signed !== (buyer ? "in" : "out");
  if (notice.code === "over_limit" && buyer?.remaining_limit > previous?.remaining_limit) notice = {};
  if (buyer?.account !== previous?.account && !isBuying) {
    if (previous) passCache.clearPass();
    if (previous && notice.code !== "account_changed") notice = {};
    const request = buyer && loadUnconfirmedRequest(slug, buyer.account);
    if (request) {
      form.quantity.value = request.quantity;
      selectVariant(request.variant);
    }
    if (!request) prefetchPass();
    else if (Date.now() - request.sentAt < MAX_RESUME_AGE_MS) placeOrder(request.quantity, request.price, request.variant);
    else setNotice("busy");
  }
  renderPage();
}

async function placeOrder(quantity, price, variant) {
  isBuying = true;
  setNotice("ordering");
  const response = await sendPurchase(passCache, { account: buyer?.account, quantity, price, variant }, setNotice);
  isBuying = false;
  if (response.code === "sign_in") buyer = null;
  if (response.number && !buyer?.orders.some((order) => order.number === response.number)) {
    // Render the order now, without waiting for /me.
    buyerVersion = ++buyerRequestCount;
    const remainingLimit = Math.max(0, (buyer?.remaining_limit ?? limit) - quantity);
    buyer = { ...buyer, orders: [...(buyer?.orders ?? []), response], remaining_limit: remainingLimit };
  }
  const noticeCodes = { sold_out: "too_few", limit_reached: "over_limit", sign_in: undefined };
  setNotice(response.code in noticeCodes ? noticeCodes[response.code] : response.code);
  if (response.number) (payLink.hidden ? freeOrderLink : payLink).focus({ preventScroll: true });
  messageList.scrollIntoView({ block: "nearest" });
  await Promise.all([refreshBuyer(), refreshStatus()]);
  messageList.scrollIntoView({ block: "nearest" });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (canBuy()) placeOrder(form.quantity.valueAsNumber, form.price.value, getSelectedVariant());
});
picker.addEventListener("change", () => setNotice(notice.code === "too_few" ? undefined : notice.code, notice.place));
// Another tab may have placed an order, or changed the account.
addEventListener("focus", refreshBuyer);
document.addEventListener("visibilitychange", () => document.hidden || refreshBuyer());

form.price.value = root.querySelector(".price").dataset.price; // Firefox restores form values on reload.
const refreshStatus = watchSale(root, POLL_INTERVAL_MS, { onStatus: handleStatus, onTick: handleTick });
renderPage();
await refreshBuyer();
if (buyer === undefined) prefetchPass(); // A failed /me must not keep the buyer out of the waiting room.
