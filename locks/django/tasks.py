from celery import shared_task

from locks.django.removals import remove_stale_locks


@shared_task
def sweep_stale_locks() -> None:
    remove_stale_locks()
