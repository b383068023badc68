"""Runs the checks, and prints each section as it ends."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from agentrl.runs.console import format_duration, print_table, say
from agentrl.verification import by_hand, classic
from agentrl.verification.check import Check

MAX_SHOWN = 6
HEADER = ("", "Algorithm", "Check", "Known", "Measured", "Error", "Allowed")


def _language_model() -> Iterator[Check]:
    from agentrl.verification import language_model

    return language_model.checks()


SECTIONS: dict[str, Callable[[], Iterable[Check]]] = {
    "Worked by hand": by_hand.checks,
    "Tables": classic.tabular,
    "DQN": classic.deep_q,
    "Policy gradient": classic.policy_gradient,
    "Search and imitation": classic.search_and_imitation,
    "Teams": classic.teams,
    "The language-model trainer": _language_model,
}


def verify_all() -> bool:
    started, outcomes = time.perf_counter(), []
    for title, section in SECTIONS.items():
        say(f"\n{title}", "bold")
        checks = list(section())
        print_table(HEADER, map(_row, checks), names=3)
        outcomes += [check.passed for check in checks]
    say(
        f"\n{sum(outcomes)} of {len(outcomes)} checks passed in {format_duration(time.perf_counter() - started)}.",
        "bold",
    )
    return all(outcomes)


def _row(check: Check) -> list[str]:
    figures = _numbers(check.known), _numbers(check.measured), f"{check.error:.2g}", f"{check.tolerance:g}"
    return ["ok" if check.passed else "MISS", check.subject, check.question, *figures]


def _numbers(values: Any) -> str:
    flat = np.ravel(values).astype(float)
    if len(flat) > MAX_SHOWN:
        return f"{len(flat)} values, mean {flat.mean():.3f}"
    return " ".join(f"{round(value, 3) + 0:g}" for value in flat)
