"""Classic tasks as text, their experts, and the small games."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import agentrl
from agentrl_envs import AsText, env_factory
from agentrl_envs.planning import transition_table
from agentrl_envs.teams import Team

BRIDGED = ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4", "Blackjack-v1", "CartPole-v1", "MountainCar-v0"]


@pytest.mark.parametrize("id", BRIDGED)
def test_the_text_task_is_the_same_task(id):
    plain, text, random = gymnasium.make(id), AsText(gymnasium.make(id)), np.random.default_rng(0)
    words = {}
    for seed in range(5):
        plain.reset(seed=seed)
        moves = text.reset(seed=seed)[1]["actions"]
        for action in random.integers(len(moves), size=60):
            state, *outcome, _ = plain.step(action)
            description, *same, info = text.step(f" {moves[action].upper()}\n")
            assert same == outcome and not info["invalid"]
            assert isinstance(state, np.ndarray) or words.setdefault(description, state) == state
            if any(outcome[1:]):
                break


@pytest.mark.parametrize(
    ("id", "options", "seed", "moves", "description"),
    [
        ("FrozenLake-v1", {"is_slippery": False}, 0, "right right down left", "row 2, column 2"),
        ("CliffWalking-v1", {}, 0, "up up right right left down", "row 3, column 2"),
        (
            "Taxi-v4",
            {},
            0,
            "up right right right down down pickup",
            "taxi: row 5, column 4; passenger: aboard; goal: Y",
        ),
        ("CartPole-v1", {}, 0, "right right", "cart +0.02 speed +0.37 angle -0.054 spin -0.66"),
    ],
)
def test_moves_do_what_their_names_say(id, options, seed, moves, description):
    env = AsText(gymnasium.make(id, **options))
    env.reset(seed=seed)
    assert [env.step(move)[0] for move in moves.split()][-1] == description


def test_nonsense_costs_as_much_as_a_move():
    env = AsText(gymnasium.make("Taxi-v4"))
    env.reset(seed=0)
    _, reward, _, _, info = env.step("I would rather not")
    assert reward < 0 and info["invalid"]


@pytest.mark.parametrize("id", BRIDGED)
def test_an_expert_scores_the_same_in_words(id, tmp_path):
    (tmp_path / "words.py").write_text(
        f"import gymnasium, agentrl_envs\ndef make(): return agentrl_envs.AsText(gymnasium.make('{id}'))"
    )
    plain, text = (
        agentrl.evaluate("expert", env=env, eval={"episodes": 6}) for env in (id, f"{tmp_path}/words.py:make")
    )
    assert "grammar" in text and "grammar" not in plain
    assert all(text[key] == plain[key] for key in ("mean_return", "success_rate", "mean_turns"))


@pytest.mark.parametrize(
    ("id", "least"),
    [
        ("CartPole-v1", 500),
        ("Acrobot-v1", -95),
        ("MountainCar-v0", -110),
        ("Pendulum-v1", -250),
        ("Taxi-v4", 6),
        ("catch", 1),
        ("speaker-listener", -15),
        ("spread", -12),
    ],
)
def test_experts_are_good_and_random_play_is_not(id, least):
    expert, random = (
        agentrl.evaluate(name, env=id, eval={"episodes": 12})["mean_return"] for name in ("expert", "random")
    )
    assert expert >= least > random


def test_value_iteration_gives_the_published_values():
    lake = transition_table(gymnasium.make("FrozenLake-v1"))
    # With no time limit, the best policy crosses the slippery lake 14 times in 17.
    assert lake.value_iteration(1)[0].max() == pytest.approx(14 / 17, abs=1e-6)
    assert lake.expected_return(100) == pytest.approx(0.744, abs=1e-3)
    assert transition_table(gymnasium.make("Taxi-v4", fickle_passenger=True)) is None


@pytest.mark.parametrize("id", ["catch", "rock-paper-scissors"])
def test_the_games_pass_gymnasium_s_checker(id):
    check_env(env_factory(id)(), skip_render_check=True)


def test_an_agent_that_leaves_early_sees_and_earns_nothing():
    class Game:
        possible_agents = ("short", "long")
        observation_space = action_space = staticmethod(lambda agent: gymnasium.spaces.Discrete(2))

        def reset(self, seed):
            self.agents = ["short", "long"]
            return dict.fromkeys(self.agents, 1), {}

        def step(self, actions):
            assert list(actions) == self.agents
            ones, leaving = dict.fromkeys(self.agents, 1), self.agents.pop(0)
            return (
                ones,
                ones,
                {agent: agent == "short" for agent in ones},
                {agent: agent == leaving == "long" for agent in ones},
                {},
            )

    team = Team(Game())
    team.reset(seed=0)
    first, second = team.step((0, 0)), team.step((0, 0))
    np.testing.assert_equal(first[:4], (([0, 0, 0], [0, 1, 1]), [1, 1], False, False))
    np.testing.assert_equal(second[1:4], ([0, 1], False, True))
