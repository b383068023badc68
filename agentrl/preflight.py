"""Refuses a broken environment before any slow work."""

from agentrl.episodes import Game, play, training_tasks
from agentrl.policies import Random
from agentrl_envs import UsageError
from agentrl_envs.registry import EnvFactory

# More than one, since a service behind a tool may fail now and then.
ATTEMPTS = 3


def check_env(make_env: EnvFactory) -> Game:
    """Play a turn at random. Returns that task's game as it starts, for a model to check against."""
    for task in training_tasks(seed=0, update=0, count=ATTEMPTS, group=1):
        (episode,) = play(make_env, Random(), [task], max_turns=1, at_once=1)
        if not episode.failure:
            game = Game(make_env, task, max_turns=1)
            game.close()
            episode = game.episode
            if not episode.failure:
                return game
    raise UsageError(f"The environment does not work: {episode.failure}")
