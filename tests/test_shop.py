import re
from collections import Counter

import pytest
from gymnasium.utils.env_checker import check_env

import agentrl
from agentrl.episodes import play, scoring_tasks, training_tasks
from agentrl.policies import Expert
from agentrl_envs import env_factory, format_call
from agentrl_envs.shop import Shop
from agentrl_envs.shop_stock import ITEMS


def expert_episodes(tasks, level=1):
    return play(env_factory("shop", level=level), Expert(), tasks, max_turns=10, at_once=50)


@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_expert_solves_every_task_with_one_call_for_each_level(level):
    result = agentrl.evaluate("expert", env={"id": "shop", "level": level})
    assert (result["success_rate"], result["mean_turns"], result["tool_errors"]) == (1, level + 1, 0)


def test_it_follows_the_gymnasium_api():
    check_env(Shop(), skip_render_check=True)


def test_held_out_tasks_share_no_item_or_number_with_training():
    def facts(tasks):
        episodes = [episode for level in (1, 3) for episode in expert_episodes(tasks, level)]
        text = " ".join(f"{episode.prompt} {turn.observation}" for episode in episodes for turn in episode.turns)
        items = {item for split in ITEMS.values() for item in split}
        return {word for word in re.findall(r"\w+", text) if word.isdigit() or word in items}

    training, validation = facts(training_tasks(0, 0, 500, 1)), facts(scoring_tasks("validation", 200))
    test = facts(scoring_tasks("test", 200))
    assert min(map(len, (training, validation, test))) > 150
    assert not training & test and not training & validation and not validation & test


def test_answers_cannot_be_guessed():
    episodes = expert_episodes(scoring_tasks("test", 400))
    answers = Counter(episode.turns[0].observation for episode in episodes)
    assert answers.most_common(1)[0][1] / 400 < 0.03
    assert not any(episode.turns[0].observation in episode.prompt for episode in episodes)
    assert agentrl.evaluate("random", "env.id=shop")["success_rate"] < 0.03


@pytest.mark.parametrize("answer", ["", "{right}0", "{right} or 1", "1{right}"])
def test_only_the_exact_answer_is_rewarded(answer):
    env = Shop()
    env.reset(seed=0)
    right = env.step(env.expert())[0]
    assert env.step(format_call("answer", value=answer.format(right=right)))[1:3] == (0, True)
