"""Runs an episode's own code under a time limit."""

import asyncio
import inspect
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any

# How long an overdue coroutine gets to notice that it was cancelled.
_GRACE_SECONDS = 0.2


class Overdue(Exception):
    """A function ran past its time limit."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"timed out after {seconds:g} seconds")


class _Thread(threading.Thread):
    """A daemon, unlike an executor's threads: a call that never returns cannot keep the process alive."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.dismissed = False
        self.start()

    def run(self) -> None:
        runner = asyncio.Runner()
        for function, seconds, result in iter(self.jobs.get, None):
            try:
                value = function()
                result.set_result(runner.run(_limited(value, seconds)) if inspect.iscoroutine(value) else value)
            except BaseException as error:
                result.set_exception(error)
        runner.close()


class Worker:
    """One thread and one event loop, so connections made during set-up work in later calls."""

    def __init__(self) -> None:
        self._thread = _Thread()

    def run(self, function: Callable[[], Any], seconds: float) -> Any:
        """The function's result. An overdue coroutine is cancelled; other overdue code is left behind on its thread."""
        return self.start(function, seconds)()

    def start(self, function: Callable[[], Any], seconds: float) -> Callable[[], Any]:
        """As `run`, but it returns at once, with the function that waits."""
        result, deadline = self.submit(function, seconds), time.monotonic() + seconds + _GRACE_SECONDS

        def finish() -> Any:
            if not wait([result], deadline - time.monotonic()).done:
                self.close()
                self._thread = _Thread()
                raise Overdue(seconds)
            return result.result()

        return finish

    def submit(self, function: Callable[[], Any], seconds: float | None = None) -> Future[Any]:
        result: Future[Any] = Future()
        self._thread.jobs.put((function, seconds, result))
        return result

    def close(self) -> None:
        self._thread.dismissed = True
        self._thread.jobs.put(None)


def left_behind() -> bool:
    """Whether the calling code has already been given up on."""
    return getattr(threading.current_thread(), "dismissed", False)


async def _limited(coroutine: Coroutine[Any, Any, Any], seconds: float) -> Any:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await coroutine
    except TimeoutError:
        if limit.expired():
            raise Overdue(seconds) from None
        raise
