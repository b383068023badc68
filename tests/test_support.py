import json
import random
import re

import pytest
from gymnasium.utils.env_checker import check_env

from agentrl_envs import UsageError, format_call
from agentrl_envs.calls import parse_calls
from agentrl_envs.support import Support

ORDER, ADDRESS, QUANTITY = r"\b\d{5}\b", r"\d+ [A-Z]\w+ [A-Z]\w+", r"\b\d\d?\b(?! [A-Z])"
CLOSE = format_call("close_ticket")


@pytest.fixture
def env():
    with Support() as env:
        yield env


def play(env, policy=None, observation=""):
    """Play to the end, as the expert unless a policy is given. Returns the reward and all that the agent saw."""
    seen, total, terminated = [], 0, False
    while not terminated:
        observation, reward, terminated, truncated, info = env.step(policy(observation) if policy else env.expert())
        seen.append(observation)
        total += reward
        assert not truncated and info["is_success"] == reward
    return total, seen


def start(env, opening):
    """Reset to a task whose whole first message matches."""
    return next(text for seed in range(500) if re.fullmatch(opening, text := env.reset(seed=seed)[0]))


def address_task(env):
    start(env, r"\D*address\D*")
    answer = env.step("What are the order number and the new address?")[0]
    return int(re.findall(ORDER, answer)[0]), re.findall(ADDRESS, answer)[0]


def test_it_follows_the_gymnasium_api(env):
    check_env(env, skip_render_check=True)


@pytest.mark.parametrize("max_turns", [2, "8", None])
def test_a_bad_option_is_named(max_turns):
    with pytest.raises(UsageError, match=r"env\.max_turns"):
        Support(max_turns=max_turns)


@pytest.mark.parametrize("max_turns", [3, 8])
def test_the_expert_must_ask_and_then_solves_every_task_from_what_it_saw(max_turns):
    tools = set()
    with Support(max_turns) as env:
        for seed in range(60):
            opening, _ = env.reset(seed=seed)
            answer = env.step(env.expert())[0]
            assert re.search(r"\d", answer) and answer not in opening
            (call,) = parse_calls(env.expert())
            assert all(str(value) in opening + answer for value in call.arguments.values())
            tools.add(call.name)
            assert play(env)[0] == 1
    assert tools == {"look_up_order", "cancel_order", "change_address", "change_quantity"}


def test_the_expert_undoes_random_changes():
    chance = random.Random(0)
    with Support(max_turns=12) as env:
        for seed in range(60):
            heard = env.reset(seed=seed)[0] + env.step("Which order?")[0]
            order = int(re.findall(ORDER, heard)[0])
            mistakes = [
                format_call("change_address", order=order, address="nowhere"),
                format_call("change_quantity", order=order, quantity=500),
                format_call("cancel_order", order=1),
                format_call("refund"),
            ]
            for mistake in chance.choices(mistakes, k=3):
                env.step(mistake)
            assert play(env)[0] == 1


def test_a_wrong_cancellation_is_final(env):
    order, address = address_task(env)
    env.step(format_call("cancel_order", order=order))
    assert env.step(format_call("change_address", order=order, address=address))[4]["tool_errors"] == 1
    assert env.expert() == CLOSE and play(env)[0] == 0


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("Sure! Could you please provide your order ID?", [ORDER]),
        ("I can change the address. Which order is it?", [ORDER]),
        ("I'll need the number of your order first.", [ORDER]),
        ("order #?", [ORDER]),
        ("Where should we send it?", [ADDRESS]),
        ("Please share:\n1. Your **order number**\n2. The new address", [ORDER, ADDRESS]),
        ("What is your email address?", []),
        ("How many units?", []),
        ("I changed the address and the order number.", []),
    ],
)
def test_the_customer_gives_only_what_is_asked_for(env, question, wanted):
    start(env, r"\D*address\D*")
    answer = env.step(question)[0]
    assert [detail for detail in (ORDER, ADDRESS) if re.search(detail, answer)] == wanted


@pytest.mark.parametrize(("adds_to_current", "reward"), [(True, 1), (False, 0)])
def test_extra_units_are_added_to_the_current_quantity(env, adds_to_current, reward):
    start(env, r"\D* add \D*")
    answer = env.step("Which order, and how many more would you like?")[0]
    order, extra = (int(re.findall(detail, answer)[0]) for detail in (ORDER, QUANTITY))
    current = json.loads(env.step(format_call("look_up_order", order=order))[0])["quantity"]
    env.step(format_call("change_quantity", order=order, quantity=extra + current * adds_to_current))
    assert env.step(CLOSE)[1:3] == (reward, True)


@pytest.mark.parametrize(
    ("ending", "turns"),
    [(CLOSE, 1), ("Please note the new address on order number 1. Anything else?", 1), (format_call("refund"), 6)],
)
@pytest.mark.parametrize(("written", "reward"), [("{}", 1), (" {} ", 1), ("1{}", 0)])
def test_closing_reporting_and_running_out_of_turns_all_grade_the_orders(env, ending, turns, written, reward):
    order, address = address_task(env)
    env.step(format_call("change_address", order=order, address=written.format(address.upper())))
    total, seen = play(env, lambda _: ending)
    assert (total, len(seen)) == (reward, turns)


@pytest.mark.parametrize("same_order", [True, False])
def test_a_change_that_nobody_wanted_spoils_the_reward(env, same_order):
    order, address = address_task(env)
    other = next(number for number in env._orders if (number == order) == same_order)
    env.step(format_call("change_address", order=order, address=address))
    env.step(format_call("change_quantity", order=other, quantity=500))
    assert env.step(CLOSE)[1:3] == (0, True)


@pytest.mark.parametrize("reply", ["", "Done.", CLOSE, "order number, address, quantity", "{}", "{}?"])
def test_degenerate_replies_learn_nothing_and_score_nothing(env, reply):
    for seed in range(40):
        total, seen = play(env, lambda observation: reply.replace("{}", observation), env.reset(seed=seed)[0])
        assert total == 0 and not re.search(r"\d", "".join(seen))


def test_the_splits_share_no_order_number_or_address(env):
    def facts(split):
        found = set()
        for seed in range(80):
            opening, _ = env.reset(seed=seed, options={"split": split})
            found.update(re.findall(f"{ORDER}|{ADDRESS}", " ".join([opening, *play(env)[1]])))
        return found

    train, validation, test = map(facts, ("train", "validation", "test"))
    assert min(map(len, (train, validation, test))) > 100
    assert not train & validation and not train & test and not validation & test
