"""Imitation's examples as token ids. They are built as the sampler builds an episode, so they match what it shows."""

from collections.abc import Sequence
from typing import Any

import gymnasium

from agentrl.demonstrations import Demonstration
from agentrl.episodes import Episode, Task
from agentrl.llm.chat import ChatFormat
from agentrl.llm.sampler import Sampler
from agentrl.llm.trace import Trace
from agentrl_envs import UsageError
from agentrl_envs.bridge import expert_reply, reset_as_text
from agentrl_envs.registry import EnvFactory

Lesson = list[Trace]
"""What one episode teaches. The tokens to learn are each trace's `forced` ones."""


def lesson_of(demonstration: Demonstration, sampler: Sampler) -> Lesson:
    chat, trace = sampler.chat, Trace()
    for move in demonstration.moves:
        trace.ids += chat.continuation(move.seen) if trace.ids else chat.opening(move.seen, demonstration.tools)
        _add_reply(trace, chat, move.action, bool(demonstration.tools), move.taught)
    if len(trace.ids) > sampler.context:
        raise UsageError(f"{demonstration.source} has {len(trace.ids)} tokens, but the context is {sampler.context}.")
    return [trace] if trace.forced else []


def ask_expert(sampler: Sampler, make_env: EnvFactory, tasks: Sequence[Task]) -> tuple[list[Episode], list[Lesson]]:
    """The model plays, and at each of its turns the lesson is what the expert would have replied."""
    advice: dict[int, list[tuple[str, bool]]] = {}

    class Advised(gymnasium.Wrapper):
        def reset(self, *, seed: Any = None, options: Any = None) -> Any:
            self.env, observation, info = reset_as_text(self.env, seed, options["split"])
            self.advice, self.has_tools = advice.setdefault(seed, []), bool(info.get("tools"))
            return observation, info

        def step(self, action: str) -> Any:
            self.advice.append((expert_reply(self.env), self.has_tools))
            return self.env.step(action)

    episodes, traces = sampler.sample(lambda: Advised(make_env()), tasks, sampler.rollout.temperature)
    lessons: list[Lesson] = [[] for _ in episodes]
    for lesson, episode, played in zip(lessons, episodes, traces, strict=True):
        for start, reply in zip(played.reply_starts, advice.get(episode.task.seed, ()), strict=False):
            _add_reply(trace := Trace(played.ids[:start]), sampler.chat, *reply)
            lesson += [trace] if len(trace.ids) <= sampler.context else []
    return episodes, lessons


def _add_reply(trace: Trace, chat: ChatFormat, action: str, has_tools: bool, taught: bool = True) -> None:
    start = len(trace.ids)
    trace.ids += chat.reply(action, has_tools)
    trace.reply_starts.append(start)
    trace.forced += range(start, len(trace.ids)) if taught else ()
