"""Makes an environment ready for classic learners: a time limit, stacked frames for pixels, one body for a team."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import (
    AtariPreprocessing,
    FrameStackObservation,
    GrayscaleObservation,
    ReshapeObservation,
    ResizeObservation,
)

from agentrl.classic.codec import MIN_IMAGE_SIDE, Codec, TeamCodec
from agentrl.episodes import cause_of, training_seed
from agentrl_envs import UsageError
from agentrl_envs.control import has_classic_spaces, is_atari, with_time_limit
from agentrl_envs.errors import import_extra
from agentrl_envs.registry import EnvFactory
from agentrl_envs.teams import Team

FRAME_SIDE, STACKED_FRAMES = 84, 4


class Task:
    """An environment that has been tried, and can be made as often as needed."""

    def __init__(self, make_env: EnvFactory) -> None:
        self._make_env = make_env
        self.stacks_frames = False
        try:
            self.example = self.make()
            codec = TeamCodec if isinstance(self.example.unwrapped, Team) else Codec
            self.codec: Any = codec(self.example.observation_space, self.example.action_space)
            self.observation = self.codec.observations([self.example.reset(seed=training_seed(0, 0))[0]])[0]
            self._try_step()
            self.example.close()
        except Exception as error:
            raise UsageError(f"The environment does not work: {cause_of(error)}") from error

    def _try_step(self) -> None:
        try:
            observation, reward, _, _, _ = self.example.step(self.example.action_space.sample())
        except ValueError as error:
            if "values to unpack (expected 5" not in str(error):
                raise
            raise UsageError("step() must return observation, reward, terminated, truncated and info.") from error
        if isinstance(self.codec, TeamCodec):
            return
        if np.asarray(reward).ndim:
            raise UsageError(f"A reward must be one number, not {reward!r}.")
        size = len(self.codec.categories) or self.codec.features
        if {self.observation.size, self.codec.observations([observation]).size} != {size}:
            raise UsageError(
                f"Its observations, such as {observation!r:.60}, do not fit {self.codec.observation_space}."
            )

    def make(self) -> gymnasium.Env:
        env = self._make_env()
        if hasattr(env, "possible_agents"):
            env = Team(env)
        if _shows_pictures(env):
            env, self.stacks_frames = FrameStackObservation(_small_and_gray(env), STACKED_FRAMES), True
        return with_time_limit(env)


def is_classic(make_env: EnvFactory) -> bool:
    """Whether the environment is one for classic agents, as opposed to one that speaks text."""
    try:
        env = make_env()
        classic = hasattr(env, "possible_agents") or (
            has_classic_spaces(env) and not isinstance(env.reset(seed=training_seed(0, 0), options={})[0], str)
        )
        env.close()
    except Exception as error:
        raise UsageError(f"The environment does not work: {cause_of(error)}") from error
    return classic


def _shows_pictures(env: gymnasium.Env) -> bool:
    space = env.observation_space
    if not isinstance(space, Box) or space.dtype != np.uint8 or len(space.shape) < 2:
        return False
    return min(space.shape[:2]) >= MIN_IMAGE_SIDE and space.shape[2:] in ((), (1,), (3,))


def _small_and_gray(env: Any) -> gymnasium.Env:
    import_extra("cv2", "atari")
    if is_atari(env):
        # An id that does not skip frames itself gets the usual 4, with flicker removed.
        return AtariPreprocessing(env, frame_skip=4 if env.unwrapped._frameskip == 1 else 1, screen_size=FRAME_SIDE)
    env = ResizeObservation(env, (FRAME_SIDE, FRAME_SIDE))
    in_colour = env.observation_space.shape[2:] == (3,)
    return GrayscaleObservation(env) if in_colour else ReshapeObservation(env, (FRAME_SIDE, FRAME_SIDE))
