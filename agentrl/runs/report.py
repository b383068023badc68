"""`report.html`: one file, with no script and nothing to fetch."""

from itertools import zip_longest
from typing import Any

import numpy as np

from agentrl.runs.charts import Line, chart, templates, thinned
from agentrl.runs.console import format_duration, format_number
from agentrl.runs.files import write_text
from agentrl.runs.folder import Run

SHOWN_TRANSCRIPTS = 12
MAX_POINTS = 400
CURVES = {
    "mean_return": "Mean return",
    "validation_return": "Validation return",
    "success_rate": "Success in training",
    "invalid_actions": "Invalid actions",
    "entropy": "Entropy",
    "kl": "KL to sampling",
    "reference_kl": "KL to the start",
    "clip_fraction": "Clip fraction",
    "explained_variance": "Explained variance",
    "value_loss": "Value loss",
    "epsilon": "Epsilon",
    "accepted": "Changes accepted",
    "gradient_variance": "Gradient variance",
    "policy_loss": "Policy loss",
    "format_loss": "Format loss",
    "log_prob_gap": "Log-prob gap",
    "failed_episodes": "Failed episodes",
    "seconds": "Seconds per update",
}


def write_report(run: Run) -> None:
    metrics, settings = run.metrics, run.settings()
    done = len(metrics) if "model" in settings or not metrics else metrics[-1]["env_steps"]
    page = (
        templates()
        .get_template("report.html.jinja")
        .render(
            number=format_number,
            name=run.path.resolve().name,
            settings=settings,
            recipe=(run.path / "recipe.yaml").read_text(encoding="utf-8"),
            info=run.info,
            result=run.result,
            progress=f"{done:,} of {settings['updates']:,} updates" if "model" in settings else f"{done:,} steps",
            duration=format_duration(sum(line["seconds"] for line in metrics)),
            curves=list(filter(None, (_curve(metrics, key) for key in CURVES))),
            pairs=list(zip_longest(run.transcripts("before"), run.transcripts("after")))[:SHOWN_TRANSCRIPTS],
        )
    )
    write_text(run.path / "report.html", page)


def _curve(metrics: list[dict[str, Any]], key: str) -> dict[str, Any] | None:
    known = np.array(
        [(line.get("env_steps", line["update"]), line[key]) for line in metrics if line.get(key) is not None]
    )
    if not len(known) or (key == "failed_episodes" and not known[:, 1].any()):
        return None
    latest = known[-1, 1]
    if key == "explained_variance":
        # It has no lower bound when the targets hardly vary, as when every episode succeeds.
        known[:, 1] = known[:, 1].clip(min=-1)
    line = Line(*thinned(known, MAX_POINTS))
    svg = chart(CURVES[key], [line], "environment steps" if "env_steps" in metrics[0] else "update", (270, 160))
    return {"title": CURVES[key], "last": latest, "svg": svg}
