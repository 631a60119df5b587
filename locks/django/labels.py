"""Readable labels for lock names, from the function that the project names in SECKILL_LOCK_LABELER."""

from collections.abc import Iterable
from contextlib import suppress

from django.conf import settings
from django.db import DatabaseError
from django.utils.module_loading import import_string


def describe_locks(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to itself followed by its label, if it has one."""
    unique_names, labels = set(names), {}
    if labeler_path := getattr(settings, "SECKILL_LOCK_LABELER", None):
        with suppress(DatabaseError):  # `seckill locks` must work during a database outage.
            labels = import_string(labeler_path)(unique_names)
    return {name: f"{name} · {labels[name]}" if name in labels else name for name in unique_names}
