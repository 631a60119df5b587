"""A Celery application whose manager is used before the worker forks or starts its pool."""

import os
import time

from celery import Celery

import locks
from locks.clients import create_redis_client

URL = os.environ["LOCK_TEST_URL"]
app = Celery(broker=URL)
manager = locks.connect(URL)
with manager.hold("start-up"):
    pass


@app.task(name="increment_counter")
@manager.hold(lambda key: key, wait=50)
def increment_counter(key):
    with create_redis_client(URL) as client:
        count = int(client.get(key) or 0)
        time.sleep(0.01)
        client.pipeline().set(key, count + 1).rpush(f"{key}:done", 1).execute()
