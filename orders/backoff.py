"""Exponential backoff for payments and mail."""

from datetime import datetime, timedelta

from django.utils import timezone

INITIAL_DELAY = timedelta(seconds=15)
MAX_DOUBLINGS = 8  # Caps the delay at 64 minutes.


def get_retry_time(attempt_count: int) -> datetime:
    return timezone.now() + INITIAL_DELAY * (1 << min(attempt_count, MAX_DOUBLINGS))
