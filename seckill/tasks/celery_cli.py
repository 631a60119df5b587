"""The entry point of the Celery worker and beat processes."""

import sys

from celery.__main__ import main

import seckill.tasks.celery  # noqa: F401

if __name__ == "__main__":
    # Creating the application prepended the working directory to sys.path, where a user's `orders.py`
    # would shadow the package. Move it to the end, because Celery prepends it again if it is absent.
    sys.path.append(sys.path.pop(0))
    # Celery prints "Warm shutdown" to sys.__stdout__ despite --quiet. Console mail uses sys.stdout.
    sys.__stdout__ = None  # type: ignore[misc]
    main()
