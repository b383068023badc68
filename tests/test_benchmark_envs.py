import json

import pytest
from gymnasium.utils.env_checker import check_env

import agentrl
from agentrl.episodes import play, training_tasks
from agentrl.policies import Expert
from agentrl_envs import ToolError, UsageError, env_factory, format_call
from agentrl_envs.calculator import calculator


@pytest.mark.parametrize(
    ("expression", "result"),
    [("30*.5", "15"), ("+8", "8"), ("560//10", "56"), ("0.1+0.2", "0.3"), ("2/3", "0.666666666667"), (" 2^-2", "0.25")],
)
def test_the_calculator(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    "expression",
    [
        "5**5**5**5",
        "1/0",
        "__import__('os')",
        "(1).real",
        "'a'*9",
        "1e999",
        "True",
        "(-8)**.5",
        "1,000",
        "2<<999",
        "\0",
    ],
)
def test_the_calculator_refuses(expression):
    with pytest.raises(ToolError):
        calculator(expression)


def write_lines(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, records)))
    return path


@pytest.fixture
def gsm8k(tmp_path):
    rows = [
        {
            "question": f"Twice {n} hundred, less 900?",
            "answer": f"<<{n}*200=?>> then <<{n * 200}-900=?>>\n#### {n * 200 - 900:,}",
        }
        for n in range(30)
    ]
    return {"id": "gsm8k", "test_path": write_lines(tmp_path / "gsm8k.jsonl", rows)}


@pytest.fixture
def bfcl(tmp_path):
    room = {
        "type": "dict",
        "properties": {"width": {"type": "float"}, "tags": {"type": "tuple", "items": {"type": "any"}}},
    }
    properties = {"city": {"type": "string"}, "room": room, "nights": {"type": "integer"}}
    parameters = {"type": "dict", "properties": properties, "required": ["city", "room"]}
    truth = {"room": [{"width": [2.0], "tags": [["a", True]]}], "city": ["New York", "NYC"], "nights": ["", 1]}
    questions, answers = [], []
    for n in range(8):
        function = {"name": f"hotel.book{n or ''}", "description": "Book.", "parameters": parameters}
        questions.append(
            {"id": f"q{n}", "question": [[{"role": "user", "content": f"Book {n}"}]], "function": [function]}
        )
        answers.append({"id": f"q{n}", "ground_truth": [{function["name"]: truth}]})
    write_lines(tmp_path / "possible_answer" / "bfcl.json", answers[::-1])
    return {"id": "bfcl", "path": write_lines(tmp_path / "bfcl.json", questions)}


@pytest.mark.parametrize("require_call", [True, False])
def test_gsm8ks_expert_uses_the_calculator(gsm8k, require_call):
    score = agentrl.evaluate("expert", env={**gsm8k, "require_call": require_call})
    assert (score["episodes"], score["success_rate"], score["mean_turns"], score["tool_errors"]) == (30, 1, 3, 0)


ROOM = {"width": 2, "tags": ["a", True]}


@pytest.mark.parametrize(
    ("arguments", "reward"),
    [
        ({"city": "new-york", "room": ROOM}, 1),
        ({"city": "NYC", "room": ROOM, "nights": 1}, 1),
        ({"city": "Boston", "room": ROOM}, 0),
        ({"city": "NYC", "room": ROOM, "nights": 2}, 0),
        ({"city": "NYC", "room": ROOM, "nights": ""}, 0),
        ({"city": "NYC", "room": ROOM, "nights": True}, 0),
        ({"city": "NYC", "room": ROOM, "pets": 1}, 0),
        ({"city": "NYC", "room": {**ROOM, "height": 1}}, 0),
        ({"city": "NYC", "room": {**ROOM, "tags": ["a", 1]}}, 0),
        ({"city": ["New York", "NYC"], "room": ROOM}, 0),
        ({"room": ROOM}, 0),
    ],
)
def test_bfcl_grades_the_call(bfcl, arguments, reward):
    env = env_factory(**bfcl)()
    name = env.reset(seed=0)[1]["tools"][0]["function"]["name"]
    assert env.step(format_call(name, **arguments))[1:3] == (reward, True)


def test_bfcl_holds_out_a_quarter_and_pays_no_degenerate_reply(bfcl):
    score = agentrl.evaluate("expert", env=bfcl)
    assert (score["episodes"], score["success_rate"]) == (2, 1)
    env = env_factory(**bfcl)()
    question, _ = env.reset(seed=0)
    for reply in ("", question, env.expert() * 2, env.expert().replace("hotel", "motel")):
        env.reset(seed=0)
        assert env.step(reply)[1] == 0
    (bfcl["path"].parent / "possible_answer" / "bfcl.json").unlink()
    with pytest.raises(UsageError, match=r"possible_answer/bfcl\.json does not exist"):
        env_factory(**bfcl)()


def test_gymnasiums_checker(gsm8k, bfcl):
    for options in (gsm8k, bfcl, {"id": "mix", "envs": [{"id": "shop"}, {"id": "sokoban"}]}):
        check_env(env_factory(**options)(), skip_render_check=True)


def test_a_mixture_follows_its_weights_and_repeats_no_task():
    make_env = env_factory("mix", envs=[{"id": "shop", "weight": 3}, {"id": "Taxi-v4", "name": "taxi"}])
    episodes = play(make_env, Expert(), training_tasks(0, 0, 40, 1), None, 64)
    shops = [episode.prompt for episode in episodes if episode.env == "shop"]
    assert len(set(shops)) == len(shops) == 30 and all(episode.success for episode in episodes)


def test_a_mixture_of_files_is_scored_on_each_task_once(gsm8k, bfcl):
    score = agentrl.evaluate("expert", env=[gsm8k, bfcl])
    assert {name: own["episodes"] for name, own in score["by_env"].items()} == {"gsm8k": 30, "bfcl": 2}
    for members, message in [(["shop", "shop"], "its own name"), ([{"id": "shop", "weight": 0}], "above 0")]:
        with pytest.raises(UsageError, match=message):
            agentrl.evaluate("expert", env=members)


def test_a_run_on_a_mixture_has_metrics_for_each(recipe):
    run = agentrl.train(recipe, env=["tiny:Corridor", "guess-number"], updates=1)
    assert (run.metrics[0]["env/Corridor/episodes"], run.metrics[0]["env/guess-number/episodes"]) == (3, 3)
    assert run.result["after"]["by_env"]["Corridor"]["mean_turns"] == 2
    assert agentrl.compare(run)["tasks"][0]["groups"][0]["seeds"] == [0]
