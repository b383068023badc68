"""Trainer callbacks that tie training to a run folder and to the user's signals."""

import math
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback

from agentrl.llm import processes
from agentrl.runs.console import UpdateProgress
from agentrl.runs.folder import Run
from agentrl.runs.report import write_report


class Recorder(TrainerCallback):
    def __init__(self, run: Run, progress: UpdateProgress) -> None:
        self._run, self._progress = run, progress

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "seconds" in logs:
            # JSON has no NaN, and an update whose episodes all failed has no return.
            finite = {key: value if math.isfinite(value) else None for key, value in logs.items() if key != "epoch"}
            metrics = {"update": state.global_step, "mean_return": None, **finite}
            self._run.log(metrics)
            self._progress.show(metrics)

    def on_save(self, *_: Any, **__: Any) -> None:
        write_report(self._run)


class StopOnSignal(TrainerCallback):
    """After Ctrl-C or SIGTERM, finishes the update, saves and stops. A second Ctrl-C stops at once."""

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

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The processes must agree, although a signal may reach only one of them.
        if number := max(processes.from_all(self.received)):
            self.received = number
            control.should_save = control.should_training_stop = True

    def _receive(self, number: int, _: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        # Unbuffered, because the signal may have interrupted a print.
        os.write(2, b"\nStopping when this update is saved. Another Ctrl-C stops at once.\n")
