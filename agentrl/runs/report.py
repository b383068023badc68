"""`report.html`: one file, with no script and nothing to fetch."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import jinja2
import numpy as np

from agentrl.runs.console import format_duration
from agentrl.runs.files import write_text
from agentrl.runs.folder import Run

SHOWN_TRANSCRIPTS = 12
MAX_POINTS = 400
CURVES = {
    "mean_return": "Mean return",
    "success_rate": "Success in training",
    "invalid_actions": "Invalid actions",
    "entropy": "Entropy",
    "kl": "KL to sampling",
    "reference_kl": "KL to the start",
    "clip_fraction": "Clip fraction",
    "explained_variance": "Explained variance",
    "value_loss": "Value loss",
    "format_loss": "Format loss",
    "log_prob_gap": "Log-prob gap",
    "failed_episodes": "Failed episodes",
    "seconds": "Seconds per update",
}


@dataclass(frozen=True)
class Curve:
    title: str
    points: list[tuple[float, float]]
    """In the unit square."""
    updates: tuple[int, int]
    low: float
    high: float
    last: float


def write_report(run: Run) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("agentrl.runs", "."), autoescape=True)
    metrics = run.metrics
    page = templates.get_template("report.html.jinja").render(
        name=run.path.resolve().name,
        settings=run.settings(),
        recipe=(run.path / "recipe.yaml").read_text(encoding="utf-8"),
        info=run.info,
        result=run.result,
        updates=len(metrics),
        duration=format_duration(sum(line["seconds"] for line in metrics)),
        curves=list(filter(None, (_curve(metrics, key) for key in CURVES))),
        pairs=list(zip_longest(run.transcripts("before"), run.transcripts("after")))[:SHOWN_TRANSCRIPTS],
    )
    write_text(run.path / "report.html", page)


def _curve(metrics: list[dict[str, Any]], key: str) -> Curve | None:
    known = np.array([(line["update"], line[key]) for line in metrics if line.get(key) is not None])
    if not len(known) or (key == "failed_episodes" and not known[:, 1].any()):
        return None
    latest = known[-1, 1]
    if key == "explained_variance":
        # It has no lower bound when the targets hardly vary, as when every episode succeeds.
        known[:, 1] = known[:, 1].clip(min=-1)
    updates, values = np.array([part.mean(0) for part in np.array_split(known, min(len(known), MAX_POINTS))]).T
    first, last = known[0, 0], known[-1, 0]
    low, high = min(values.min(), 0), max(values.max(), 1 if key == "success_rate" else 0)
    high = high if high > low else low + 1
    points = zip((updates - first) / max(last - first, 1), (values - low) / (high - low), strict=True)
    return Curve(CURVES[key], list(points), (int(first), int(last)), low, high, latest)
