"""Seconds from a task file to its first episode, and seconds a turn with a slow tool."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas

from agentrl.episodes import Game, Solo, play, scoring_tasks
from agentrl_envs import env_factory, format_call

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
TURNS = 3


def sleep() -> None:
    time.sleep(1)


async def nap() -> None:
    await asyncio.sleep(1)


class Calling(Solo):
    def replies(self, game: Game) -> Iterator[str]:
        while True:
            yield format_call(game.tools[0]["function"]["name"])


def main(folder: Path) -> None:
    for rows in (1_000, 100_000, 1_000_000):
        questions = [f"A crate holds {n} apples, and 3 are taken out. How many are left?" for n in range(rows)]
        frame = pandas.DataFrame({"question": questions, "answer": [str(n - 3) for n in range(rows)]})
        for suffix, write in WRITERS.items():
            write(frame, path := folder / f"{rows}.{suffix}")
            started = time.perf_counter()
            env_factory("tasks", path=path, grader="number")().reset(seed=0)
            print(f"{rows:>9,} rows of {suffix:8}{time.perf_counter() - started:5.1f} s")
    for tool in (sleep, nap):
        make_env = env_factory("tasks", path=folder / "1000.csv", tools=[tool], max_turns=TURNS)
        started = time.perf_counter()
        play(make_env, Calling(), scoring_tasks("test", 64), None, at_once=128)
        print(f"64 episodes, a 1-second {tool.__name__:6}{(time.perf_counter() - started) / TURNS:5.2f} s a turn")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
