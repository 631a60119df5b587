"""The equivalent of `django.contrib.auth.get_user` for a whole batch of sessions, in two queries."""

import re
from collections.abc import Iterable

from django.contrib.auth import HASH_SESSION_KEY, SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.backends.cached_db import SessionStore
from django.contrib.sessions.models import Session
from django.utils import timezone
from django.utils.crypto import constant_time_compare

SESSION_KEY_PATTERN = re.compile(r"[a-z0-9]{32}")


def get_session_user_ids(session_keys: Iterable[str]) -> dict[str, int]:
    """Map each key of an authenticated session to its user's id. Other keys are omitted."""
    keys = list(filter(SESSION_KEY_PATTERN.fullmatch, session_keys))
    rows = Session.objects.filter(pk__in=keys, expire_date__gt=timezone.now()).values_list(
        "pk", "session_data"
    )
    decode = SessionStore().decode
    sessions = {key: decode(data) for key, data in rows}
    user_ids = {key: int(session[SESSION_KEY]) for key, session in sessions.items() if SESSION_KEY in session}
    users = User.objects.filter(is_active=True).only("password").in_bulk(user_ids.values())
    return {
        key: user_id
        for key, user_id in user_ids.items()
        if (user := users.get(user_id))
        # A password change invalidates the other sessions.
        and constant_time_compare(sessions[key].get(HASH_SESSION_KEY, ""), user.get_session_auth_hash())
    }
