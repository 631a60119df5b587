import asyncio

import pytest

from orders.outcomes import Rejection
from seckill.http.requests import BodyReader
from tests.purchase_helpers import run_coroutine


@pytest.fixture
def reader():
    reader = BodyReader()
    yield reader
    assert not reader.remaining_seconds


async def start_reading(reader, content_length, timeout_seconds):
    """Deliver two bytes with more_body=True, and no further message."""
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": b"{}", "more_body": True})
    task = asyncio.create_task(reader.read_body(messages.get, content_length, 100, timeout_seconds))
    await asyncio.sleep(0)
    return task


def test_body_is_complete_exactly_at_content_length(reader):
    async def run_scenario():
        return [(await start_reading(reader, length, 10)).done() for length in (2, 3, -1)]

    assert run_coroutine(run_scenario()) == [True, False, False]


def test_each_reader_times_out_independently(reader):
    async def run_scenario():
        short, long = await start_reading(reader, 3, 1), await start_reading(reader, 3, 100)
        return await short, short.cancelling(), long.done()

    assert run_coroutine(run_scenario()) == (Rejection.INVALID, 0, False)


def test_external_cancellation_propagates(reader):
    async def run_scenario():
        task = await start_reading(reader, 3, 10)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    run_coroutine(run_scenario())
