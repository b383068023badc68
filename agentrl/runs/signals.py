"""Lets a run save before Ctrl-C or SIGTERM stops it."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


class StopRequest:
    """Notes a signal for the training loop to act on. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.received = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        # Python lets only the main thread handle signals.
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def exit(self) -> NoReturn:
        raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + self.received)

    def _receive(self, number: int, _: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        # Unbuffered, because the signal may have interrupted a print.
        os.write(2, b"\nStopping when this update is saved. Another Ctrl-C stops at once.\n")
