"""Two cooperative tasks of the `mpe2` package, with scripted policies to measure learners against."""

from typing import Any

import numpy as np

from agentrl_envs.errors import import_extra
from agentrl_envs.teams import Team

# Stay, left, right, down, up.
_PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
# With the world's friction, a particle glides for this many seconds' worth of its speed, and a push takes it this far.
_GLIDE_SECONDS, _PUSH_DISTANCE = 0.4, 0.2


class SpeakerListener(Team):
    """Two agents: one sees which landmark is the goal and can only speak; the other can only move."""

    def __init__(self, **options: Any) -> None:
        super().__init__(import_extra("mpe2.simple_speaker_listener_v4", "multi-agent").parallel_env(**options))

    def expert(self) -> tuple[Any, ...]:
        """The listener acts on what it has heard, so it waits for the first word."""
        world = self.game.unwrapped.world
        speaker, listener = world.agents
        heard = world.landmarks[speaker.state.c.argmax()] if speaker.state.c.any() else listener
        return _encode(self, [world.landmarks.index(speaker.goal_b), _steer(listener, heard)])


class Spread(Team):
    """Three agents cover three landmarks without colliding."""

    def __init__(self, **options: Any) -> None:
        super().__init__(import_extra("mpe2.simple_spread_v4", "multi-agent").parallel_env(**options))

    def expert(self) -> tuple[Any, ...]:
        """Share out the landmarks so that the total distance is least."""
        from scipy.optimize import linear_sum_assignment

        world = self.game.unwrapped.world
        agents, landmarks = (np.array([each.state.p_pos for each in kind]) for kind in (world.agents, world.landmarks))
        _, goals = linear_sum_assignment(np.linalg.norm(agents[:, None] - landmarks, axis=-1))
        pushes = [_steer(agent, world.landmarks[goal]) for agent, goal in zip(world.agents, goals, strict=True)]
        return _encode(self, pushes)


def _steer(agent: Any, goal: Any) -> int:
    """The push after which the agent would come to rest nearest to its goal."""
    rests = agent.state.p_pos + _GLIDE_SECONDS * agent.state.p_vel + _PUSH_DISTANCE * _PUSHES
    return int(np.linalg.norm(rests - goal.state.p_pos, axis=1).argmin())


def _encode(team: Any, choices: list[int]) -> tuple[Any, ...]:
    """With `continuous_actions`, a choice is one entry at full strength."""
    pairs = zip(choices, team.action_space, strict=True)
    return tuple(np.eye(*space.shape, dtype=np.float32)[choice] if space.shape else choice for choice, space in pairs)
