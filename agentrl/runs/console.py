"""What a run prints."""

import re
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from agentrl.runs.folder import Run


def say(text: str = "", style: str | None = None, stderr: bool = False) -> None:
    """Print as plain text: what a model or a tool wrote can neither style nor steer the terminal."""
    plain = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)
    Console(stderr=stderr).out(plain, style=style, highlight=False)


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes} min {seconds} s"


def format_score(score: dict[str, Any]) -> str:
    low, high = score["ci95"]
    text = (
        f"{score['success_rate']:.1%} success (95% interval {low:.1%} to {high:.1%}), "
        f"mean return {score['mean_return']:.3g}, {score['episodes']} {score['split']} episodes"
    )
    text += ", grammar on" if score["grammar"] else ""
    if score["truncated_episodes"]:
        text += f"; {score['truncated_episodes']} truncated"
    if score["failed_episodes"]:
        text += f"; {score['failed_episodes']} more failed and are left out ({score['first_failure']})"
    return text


def print_summary(run: Run) -> None:
    episode = run.transcripts("after")[0]
    say("\nA held-out episode after training", "bold")
    say(f"  user   {episode['prompt']}")
    for turn in episode["turns"]:
        say(f"  agent  {turn['reply']}", "cyan")
        say(f"  env    {turn['observation']} (reward {turn['reward']:g})".replace("     (", "    ("))
    say(f"\nBefore  {format_score(run.result['before'])}")
    say(f"After   {format_score(run.result['after'])}", "bold")
    say(f"Time    {format_duration(sum(line['seconds'] for line in run.metrics))} of training")
    say(f"Model   {run.model}\nReport  {run.path / 'report.html'}")


class UpdateProgress:
    """A bar with the reward and the time left. Where there is no terminal, a line for each update."""

    def __init__(self, done: int, total: int) -> None:
        self._total = total
        self._seconds: list[float] = []
        console = Console(stderr=True)
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self.bar = Progress(
            "Training", *columns, console=console, refresh_per_second=1, disable=not console.is_terminal
        )
        self._task = self.bar.add_task("", total=total, completed=done)

    def show(self, metrics: dict[str, Any]) -> None:
        self._seconds = [*self._seconds[-4:], metrics["seconds"]]
        left = (self._total - metrics["update"]) * sum(self._seconds) / len(self._seconds)
        parts = [f"{format_duration(left)} left"]
        if metrics["episodes"]:
            parts.insert(0, f"reward {metrics['mean_return']:.2f}, success {metrics['success_rate']:.0%}")
        if metrics["failed_episodes"]:
            parts.append(f"{metrics['failed_episodes']} episodes failed")
        if metrics["non_finite"]:
            parts.append("skipped a non-finite loss")
        self.bar.update(self._task, completed=metrics["update"], description=", ".join(parts))
        if self.bar.disable:
            say(f"Update {metrics['update']}/{self._total}: {', '.join(parts)}", stderr=True)
