"""The messages that a buyer reads during a purchase, with or without JavaScript."""

from typing import TYPE_CHECKING, NamedTuple

from django.utils.translation import gettext_lazy as _

from orders.admission.policy import Prerequisite

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


class BuyerMessage(NamedTuple):
    title: "StrOrPromise"
    body: "StrOrPromise"
    link: str = ""  # The URL name of the link under the message.


# Keyed by order status, sale state, rejection code or admission step. The caller fills in {placeholders}.
BUYER_MESSAGES = {
    "ordered": BuyerMessage(_("It's yours"), _("Pay by {time} to keep it.")),
    "overdue": BuyerMessage(_("The time to pay is over"), _("See how your order stands now."), "orders"),
    "paid": BuyerMessage(_("Paid. Thank you!"), _("You have bought this."), "orders"),
    "free": BuyerMessage(_("It's yours"), _("There is nothing to pay.")),
    "free_with_delivery": BuyerMessage(
        _("It's yours"), _("There is nothing to pay. Make sure that your order has your address.")
    ),
    "expired": BuyerMessage(_("Your order expired"), _("It no longer counts toward your limit."), "orders"),
    "cancelled": BuyerMessage(
        _("Your order was cancelled"), _("It no longer counts toward your limit."), "orders"
    ),
    "sold_out": BuyerMessage(_("Sold out"), _("Every unit has been bought."), "home"),
    "all_held": BuyerMessage(
        _("All units are held"),
        _("They are waiting for payment. Any that are not paid for come back here, so keep watching."),
    ),
    "too_few": BuyerMessage(
        _("Not enough units are left"),
        _("Others were faster. Ask for fewer, or wait for unpaid ones to return."),
    ),
    "variant_sold_out": BuyerMessage(
        _("None of this option is left"),
        _("Choose another, or keep watching: any that are not paid for come back here."),
    ),
    "unknown_variant": BuyerMessage(
        _("Choose an option first"),
        _("The sale's options may have changed. Go back to the sale and pick one."),
    ),
    "limit_reached": BuyerMessage(_("You reached the limit"), _("The limit per buyer is {limit}."), "orders"),
    "over_limit": BuyerMessage(
        _("That is more than you can buy"),
        _("The limit per buyer is {limit}, counting your other orders. Ask for fewer."),
    ),
    "price_changed": BuyerMessage(_("The price has changed"), _("Check the new price before you order.")),
    "account_changed": BuyerMessage(_("Another account is signed in now"), _("Nothing was ordered for it.")),
    "offline": BuyerMessage(_("You are offline"), _("This page will catch up when you are back online.")),
    "reconnecting": BuyerMessage(
        _("No connection to the shop"), _("We are trying again for you. This cannot make a second order.")
    ),
    "not_open": BuyerMessage(_("Not open yet"), _("Try again when the sale opens.")),
    "paused": BuyerMessage(
        _("The sale is paused"), _("Orders already placed are safe. Check back in a moment.")
    ),
    "closed": BuyerMessage(_("The sale has ended"), _("It takes no more orders."), "home"),
    "not_found": BuyerMessage(_("The sale was withdrawn"), _("It takes no more orders."), "home"),
    "not_found_with_order": BuyerMessage(
        _("The sale was withdrawn"), _("See how your order stands now."), "orders"
    ),
    "too_fast": BuyerMessage(_("Too many tries"), _("Wait a moment, then try again.")),
    "retrying": BuyerMessage(
        _("The shop is busy"), _("We are trying again for you. This cannot make a second order.")
    ),
    "busy": BuyerMessage(
        _("We could not confirm your order"),
        _("Try again: if your order went through, you get that order and no second one."),
        "orders",
    ),
    "key_reused": BuyerMessage(
        _("You placed this order earlier"),
        _("It was for another quantity or option, and has not changed."),
        "orders",
    ),
    "invalid": BuyerMessage(
        _("That did not work"), _("Check the quantity, or reload the page and try again.")
    ),
    "csrf": BuyerMessage(_("That did not work"), _("Allow cookies for this shop, then reload the page.")),
    "ordering": BuyerMessage(_("Placing your order"), _("This takes a moment.")),
    "checking": BuyerMessage(
        _("Checking your browser"), _("It takes a few seconds, and helps to keep bots out.")
    ),
    "challenge": BuyerMessage(_("This sale needs JavaScript"), Prerequisite.CHALLENGE.label),
    "terms": BuyerMessage(_("One step first"), Prerequisite.TERMS.label, "accept_terms"),
    "unconfirmed_email": BuyerMessage(
        _("One step first"), Prerequisite.CONFIRMED_EMAIL.label, "account_email"
    ),
    "queued_upcoming": BuyerMessage(
        _("You are in the waiting room"),
        _("Everyone who is here at the opening gets a random place in line. Keep this page open."),
    ),
    "queued_open": BuyerMessage(_("You are in line"), _("Your place is {place}. Keep this page open.")),
    "queued_all_held": BuyerMessage(
        _("All units are held"), _("Some may return. Your place in line is {place}. Keep this page open.")
    ),
    "queued_paused": BuyerMessage(_("The sale is paused"), _("Your place is {place}. Keep this page open.")),
    "your_turn": BuyerMessage(_("It's your turn"), _("Buy now: a turn is short.")),
    "turn_expired": BuyerMessage(_("Your turn has passed"), _("Press the button to join the line again.")),
}
