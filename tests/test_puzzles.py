import random
from collections import Counter
from functools import cache, partial
from statistics import mean

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from agentrl_envs import UsageError
from agentrl_envs.frozenlake import FrozenLake
from agentrl_envs.guess_number import GuessNumber
from agentrl_envs.sokoban import Sokoban

SPLITS = ["train", "validation", "test"]
STEPS = {"left": -1, "right": 1, "up": -1j, "down": 1j}
FirmLake = partial(FrozenLake, slippery=False)


def cells(grid, symbols):
    rows = [row.split(" ") for row in grid.splitlines()]
    return {complex(x, y) for y, row in enumerate(rows) for x, symbol in enumerate(row) if symbol in symbols}


def play(env, seed, policy=None):
    """The reward and the turns of one episode, played by the expert unless a policy is given."""
    observation, _ = env.reset(seed=seed)
    rewards, terminated = [], False
    while not terminated:
        observation, reward, terminated, truncated, info = env.step(policy(observation) if policy else env.expert())
        rewards.append(reward)
        assert not truncated and info["is_success"] == reward
    return sum(rewards), len(rewards)


def shortest_solution(grid):
    walls, (target,), (player,), (box,) = (cells(grid, symbols) for symbols in ("#", "OS", "PS", "X"))
    states = {(player, box)}
    for length in range(40):
        if any(box == target for _, box in states):
            return length
        moved = {(at + step, box + step * (at + step == box)) for at, box in states for step in STEPS.values()}
        states |= {state for state in moved if walls.isdisjoint(state)}
    return None


def chance_of_each_move(grid, turns):
    lake, holes, goal, (player,) = (cells(grid, symbols) for symbols in ("_OGP", "O", "G", "P"))

    def chance(cell, step, turns):
        return sum(best(cell + way if cell + way in lake else cell, turns - 1) for way in (step, step * 1j, step / 1j))

    @cache
    def best(cell, turns):
        if cell in goal | holes or not turns:
            return float(cell in goal)
        return max(chance(cell, step, turns) for step in STEPS.values()) / 3

    return {move: chance(player, step, turns) / 3 for move, step in STEPS.items()}


@pytest.mark.parametrize("make", [FrozenLake, FirmLake, Sokoban, GuessNumber])
def test_it_follows_the_gymnasium_api(make):
    check_env(make(), skip_render_check=True)


@pytest.mark.parametrize(
    ("make", "option", "value"),
    [
        (FrozenLake, "slippery", "false"),
        (FrozenLake, "max_turns", 0),
        (Sokoban, "max_turns", "10"),
        (GuessNumber, "max_turns", True),
    ],
)
def test_a_bad_option_is_named(make, option, value):
    with pytest.raises(UsageError, match=f"env.{option}"):
        make(**{option: value})


def test_an_unknown_split_is_refused():
    with pytest.raises(UsageError, match="'dev'"):
        GuessNumber().reset(options={"split": "dev"})


@pytest.mark.parametrize(
    ("make", "reply", "move"),
    [
        (Sokoban, "Left.", "left"),
        (Sokoban, "**UP**, I said up!", "up"),
        (GuessNumber, "I guess 25.", "25"),
        (GuessNumber, "Not 250: 7", "7"),
    ],
)
def test_a_reply_that_names_one_move_plays_it(make, reply, move):
    wordy, plain = make(), make()
    assert wordy.reset(seed=3) == plain.reset(seed=3)
    result = wordy.step(reply)
    assert result == plain.step(move) and not result[4]["invalid"]


@pytest.mark.parametrize(
    ("make", "reply"),
    [(FrozenLake, reply) for reply in ("", "left or right", "upward")]
    + [(GuessNumber, reply) for reply in ("250", "-5", "0.5", "1-50", "1,000", "5x")],
)
def test_any_other_reply_only_uses_a_turn(make, reply):
    env = make(max_turns=2)
    start, info = env.reset(seed=0)
    after = {"actions": info["actions"], "invalid": True, "is_success": False}
    assert env.step(reply) == (f"Invalid reply.\n{start}", 0, False, False, after)
    assert env.step(reply)[2:4] == (True, False)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(reply)


@pytest.mark.parametrize("make", [FrozenLake, Sokoban, GuessNumber])
def test_degenerate_replies_do_no_better_than_a_constant_move(make):
    env = make()
    moves = env.reset(seed=0)[1]["actions"]

    def success(policy):
        return mean(play(env, seed, policy)[0] for seed in range(50))

    best_constant = max(success(lambda _, move=move: move) for move in moves)
    assert 0 < best_constant < 0.35
    for policy in (lambda _: "", lambda _: "I win", lambda _: " ".join(moves), lambda observation: observation):
        assert success(policy) == 0


@pytest.mark.parametrize("make", [FirmLake, Sokoban, GuessNumber])
@pytest.mark.parametrize(("random_moves", "max_turns"), [(0, 10), (4, 30)])
def test_the_expert_wins_every_game_that_is_not_yet_lost(make, random_moves, max_turns):
    env, chance, rewards = make(max_turns=max_turns), random.Random(0), []
    for seed in range(50):
        moves = env.reset(seed=seed, options={"split": SPLITS[seed % 3]})[1]["actions"]
        if not any(env.step(chance.choice(moves))[2] for _ in range(random_moves)):
            while not (result := env.step(env.expert()))[2]:
                pass
            rewards.append(result[1])
    assert len(rewards) > 15 and set(rewards) == {1}


@pytest.mark.parametrize(("make", "obstacle", "goal"), [(FrozenLake, "O", "G"), (Sokoban, "#", "OS")])
def test_the_splits_share_no_map_whatever_the_start(make, obstacle, goal):
    def maps(split):
        grids = [make().reset(seed=seed, options={"split": split})[0] for seed in range(200)]
        return {(frozenset(cells(grid, obstacle)), *cells(grid, goal)) for grid in grids}

    train, validation, test = map(maps, SPLITS)
    assert min(map(len, (train, validation, test))) > 100
    assert not train & validation and not train & test and not validation & test


def test_a_slippery_move_goes_ahead_or_to_either_side_equally_often():
    env, steps = FrozenLake(), Counter()
    for seed in range(900):
        (start,) = cells(env.reset(seed=seed)[0], "P")
        if start.real in (1, 2) and start.imag in (1, 2):
            (end,) = cells(env.step("right")[0], "PX")
            steps[end - start] += 1
    assert steps.keys() == {1, 1j, -1j} and min(steps.values()) / steps.total() > 0.26


def test_a_hole_ends_the_episode():
    env, falls = FrozenLake(), []
    for seed in range(40):
        env.reset(seed=seed)
        observation, *outcome, _ = env.step("down")
        if "X" in observation:
            falls.append(tuple(outcome))
    assert set(falls) == {(0, True, False)}


def test_on_slippery_ice_the_expert_has_the_best_chance_in_the_turns_left():
    env, chance = FrozenLake(), random.Random(0)
    for seed in range(30):
        grid, _ = env.reset(seed=seed)
        for turns in range(10, 0, -1):
            chances = chance_of_each_move(grid, turns)
            assert chances[env.expert()] == pytest.approx(max(chances.values()))
            grid, _, terminated, _, _ = env.step(chance.choice([env.expert(), *STEPS]))
            if terminated:
                break


def test_on_firm_ice_the_expert_takes_a_shortest_route():
    env = FirmLake()
    for seed in range(40):
        grid, _ = env.reset(seed=seed)
        reached, length = cells(grid, "P"), 0
        while not reached & cells(grid, "G"):
            reached = {cell + step for cell in reached for step in STEPS.values()} & cells(grid, "_GP")
            length += 1
        assert play(env, seed) == (1, length)


def test_the_seed_sets_the_length_of_the_shortest_sokoban_solution():
    env = Sokoban()
    for seed in range(42):
        assert shortest_solution(env.reset(seed=seed)[0]) == 2 + seed % 7
        assert play(env, seed) == (1, 2 + seed % 7)


def test_sokoban_ends_exactly_when_the_box_is_stuck():
    env, chance, stuck = Sokoban(max_turns=100), random.Random(0), 0
    for seed in range(20):
        env.reset(seed=seed)
        for _ in range(10):
            grid, reward, terminated, _, _ = env.step(chance.choice(list(STEPS)))
            assert reward or terminated == (shortest_solution(grid) is None)
            if terminated:
                stuck += not reward
                break
    assert stuck > 2


def test_any_fifty_seeds_hide_each_number_once_in_scrambled_order():
    env, secrets = GuessNumber(max_turns=50), []
    for seed in range(1_000_017, 1_000_067):
        env.reset(seed=seed)
        secrets.append(next(guess for guess in range(1, 51) if env.step(str(guess))[1]))
    assert sorted(secrets) == list(range(1, 51))
    assert len({(secrets[index + 1] - secrets[index]) % 50 for index in range(49)}) > 20


def test_the_number_expert_halves_what_the_hints_allow():
    env = GuessNumber()
    assert mean(play(env, seed)[1] for seed in range(50)) == 4.86
    seed = next(seed for seed in range(50) if play(env, seed, lambda _: "33")[0])
    env.reset(seed=seed)
    hints = [env.step(guess)[0] for guess in ("20", "40", "5", "45")]
    assert hints == ["Higher than 20.", "Lower than 40.", "Higher than 5.", "Lower than 45."]
    assert env.expert() == "30"
