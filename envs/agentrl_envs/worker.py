"""Runs an episode's own code under a time limit."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any


class Overdue(Exception):
    """A function ran past its time limit."""


class Worker:
    """One thread and one event loop, so connections made during set-up work in later calls.

    The thread is a daemon, unlike an executor's: a call that never returns cannot keep the process alive.
    """

    def __init__(self) -> None:
        self._start()

    def run(self, function: Callable[[], Any], seconds: float | None = None) -> Any:
        """The result of a sync or async function. An overdue one is left behind on its thread."""
        result: Future[Any] = Future()
        self._jobs.put((function, result))
        if not wait([result], seconds).done:
            self.close()
            self._start()
            raise Overdue
        return result.result()

    def close(self) -> None:
        self._jobs.put(None)

    def _start(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(self._jobs,), daemon=True).start()


def _serve(jobs: queue.SimpleQueue[Any]) -> None:
    runner = asyncio.Runner()
    for function, result in iter(jobs.get, None):
        try:
            value = function()
            result.set_result(runner.run(value) if inspect.iscoroutine(value) else value)
        except BaseException as error:
            result.set_exception(error)
    runner.close()
