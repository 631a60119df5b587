"""Removing locks from their holders, with an audit record."""

from django.core.mail import mail_admins
from django.utils.translation import gettext as _

from locks.django.manager import shared_manager
from locks.django.models import Cause, Removal
from locks.protocol import get_token_process


def force_release(name: str, token: str, *, by: str) -> bool:
    """Return False if `token` no longer holds the lock."""
    if removed := shared_manager().force_release(name, token, by=by):
        Removal.objects.create(name=name, holder=get_token_process(token), cause=Cause.FORCED, by=by)
    return removed


def remove_stale_locks() -> list[Removal]:
    """Remove the stale locks. Each indicates a fault, so send ADMINS one e-mail that lists them."""
    removals = Removal.objects.bulk_create(
        Removal(name=each.name, holder=each.process, cause=each.stale) for each in shared_manager().sweep()
    )
    if removals:
        mail_admins(_("Stale locks were removed"), "\n".join(map(str, removals)))
    return removals
