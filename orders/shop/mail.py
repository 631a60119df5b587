"""The shop's identity in outgoing mail: the sender's name, the reply address and the signature."""

from email.utils import formataddr, parseaddr

from django.conf import settings
from django.core.mail import EmailMessage
from django.urls import reverse
from django.utils.translation import gettext as _

from orders.shop.cache import get_shop_settings


def sign_message(message: EmailMessage) -> EmailMessage:
    """Modify `message` and return it. A display name in SECKILL_FROM_EMAIL takes precedence."""
    shop = get_shop_settings()
    display_name, address = parseaddr(settings.DEFAULT_FROM_EMAIL)
    if not display_name:
        message.from_email = formataddr((shop.name, address))
    if shop.contact_email:
        message.reply_to = [shop.contact_email]
    link = settings.SECKILL_BASE_URL
    if shop.has_contact:
        link = _("Contact us: %(url)s") % {"url": link + reverse("contact")}
    message.body = f"{message.body.rstrip()}\n\n{shop.name}\n{link}\n"
    return message
