"""Runs users' code under a time limit, on threads that cannot keep the process alive."""

import asyncio
import inspect
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cache, partial
from typing import Any

# How long an overdue coroutine gets to notice that it was cancelled.
_GRACE_SECONDS = 0.2
_starting = threading.Lock()


class Overdue(Exception):
    """A function ran past its time limit."""

    def __init__(self, seconds: float | None) -> None:
        super().__init__(f"timed out after {seconds:g} seconds")


class _Thread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.dismissed = False
        self.start()

    def run(self) -> None:
        with closing(asyncio.Runner(loop_factory=_new_loop)) as runner:
            for function, seconds, result in iter(self.jobs.get, None):
                try:
                    value = function()
                    result.set_result(runner.run(_limited(value, seconds)) if inspect.iscoroutine(value) else value)
                except BaseException as error:
                    result.set_exception(error)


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
            done = False
            try:
                done = bool(wait([result], deadline - time.monotonic()).done)
            finally:
                # After Ctrl-C too, or the clean-up would queue behind a stuck call.
                if not done:
                    self.close()
                    self._thread = _Thread()
            if not done:
                raise Overdue(seconds)
            return result.result()

        return finish

    def submit(self, function: Callable[[], Any], seconds: float | None = None) -> Future[Any]:
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()
        self._thread.jobs.put((function, seconds, result))
        return result

    def close(self) -> None:
        self._thread.dismissed = True
        self._thread.jobs.put(None)


def left_behind() -> bool:
    """Whether the calling code has already been given up on."""
    return getattr(threading.current_thread(), "dismissed", False)


def lasting_loop(name: str) -> asyncio.AbstractEventLoop:
    """An event loop that runs as long as the process does."""
    with _starting:
        return _lasting_loop(name)


def call_plain(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call a function that belongs to no episode. Async ones share a loop, since they may share a client or a lock."""

    async def elsewhere(coroutine: Coroutine[Any, Any, Any]) -> Any:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, lasting_loop("functions")))

    value = function(**arguments)
    return elsewhere(value) if inspect.iscoroutine(value) else value


@cache
def _lasting_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = _new_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop


class _Daemons(ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python waits at exit for an ordinary executor's threads."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        with closing(Worker()) as worker:
            return worker.submit(partial(function, *arguments, **options))


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Daemons())
    return loop


async def _limited(coroutine: Coroutine[Any, Any, Any], seconds: float | None) -> Any:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await coroutine
    except TimeoutError:
        if limit.expired():
            raise Overdue(seconds) from None
        raise
