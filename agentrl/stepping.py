"""Runs the environments' code so that a slow one holds up neither the model nor the other episodes."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from agentrl_envs.worker import Worker

PATIENCE_SECONDS = 0.2
_GLANCE_SECONDS = 0.005


class Stepper:
    """Waits for each job until waiting has wasted `PATIENCE_SECONDS`. From then on, jobs overlap.

    So quick environments run one at a time and in a fixed order, which keeps their runs reproducible to the bit.
    """

    def __init__(self, concurrency: int) -> None:
        self.threaded = concurrency > 1
        self._slots = threading.Semaphore(concurrency)
        self._patience = PATIENCE_SECONDS

    def start(self, worker: Worker | None, job: Callable[[], None]) -> Future[None] | None:
        """Without a worker, the job runs here and now."""
        if worker is None:
            job()
            return None

        def run() -> None:
            with self._slots:
                job()

        pending = worker.submit(run)
        while self._patience > 0:
            computed = time.process_time()
            if wait([pending], _GLANCE_SECONDS).done:
                break
            # Time spent computing is hardly wasted, since other threads could not have used it.
            self._patience -= max(_GLANCE_SECONDS - (time.process_time() - computed), _GLANCE_SECONDS / 10)
        return pending
