"""Waiting on a condition instead of sleeping."""

import asyncio
import inspect
import time

POLL_S = 0.05


def wait_for(condition, timeout_s=60):
    """Returns the first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, _never(condition, value, timeout_s)
        time.sleep(POLL_S)
    return value


async def eventually(condition, timeout_s=60):
    """The same for async tests. The condition may be async too."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, _never(condition, value, timeout_s)
        await asyncio.sleep(POLL_S)


def _never(condition, value, timeout_s):
    return f"{condition} still gave {value!r} after {timeout_s} s"
