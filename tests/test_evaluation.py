import json
import threading
from collections import Counter
from pathlib import Path

import pytest
from scipy import stats

import agentrl
from agentrl.core.statistics import paired_interval, pass_at_k, pass_hat_k, sign_test, wilson_interval
from agentrl_envs import UsageError
from agentrl_envs.chat_server import ChatServer, ServerOptions
from servers import call, chat_server


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.csv").write_text("question,answer\n" + "".join(f"{n},{2 * n}\n" for n in range(12)))

    def double(n: int) -> int:
        return 2 * n

    double.__name__ = "maths.double"
    return {"id": "tasks", "test_path": "tasks.csv", "tools": [double], "system": "Double it."}


def number(body):
    return int(body["messages"][1]["content"])


def solve(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else call("maths_double", json.dumps({"n": number(body)}))


def test_the_statistics():
    assert (pass_at_k(4, 1, 2), pass_hat_k(4, 3, 2), pass_at_k(4, 0, 4), pass_hat_k(4, 4, 4)) == (0.5, 0.5, 0, 1)
    assert sign_test(9, 2) == pytest.approx(stats.binomtest(2, 11).pvalue) and sign_test(0, 0) == 1
    # Half a task is added to each of the four cells: 9.5 wins and 2.5 losses of 22.
    reach = 1.96 * (12 - 7**2 / 22) ** 0.5 / 22
    assert paired_interval([1] * 9 + [-1] * 2 + [0] * 9) == pytest.approx([7 / 22 - reach, 7 / 22 + reach], abs=1e-4)


def test_a_server_plays_all_episodes_at_once_with_native_calls(env):
    together = threading.Barrier(12, timeout=60)
    with chat_server(lambda body: (together.wait(), solve(body))[1]) as (url, requests):
        score = agentrl.evaluate(url, env=env, out="out")
    assert (score["episodes"], score["success_rate"], score["mean_turns"], score["grammar"]) == (12, 1, 2, False)
    assert (score["mean_tokens"], score["mean_reply_tokens"]) == (30, 8)
    last = requests[-1]
    assert (last["model"], last["temperature"], "max_tokens" in last) == ("only-model", 0, False)
    assert [tool["function"]["name"] for tool in last["tools"]] == ["maths_double", "answer"]
    assert [message["role"] for message in last["messages"]] == ["system", "user", "assistant", "tool"]
    assert last["messages"][3]["tool_call_id"] == last["messages"][2]["tool_calls"][0]["id"]
    assert json.loads(Path("out/result.json").read_text()) == score
    assert len(Path("out/transcripts.jsonl").read_text().splitlines()) == 12
    with pytest.raises(UsageError, match="not an empty folder"):
        agentrl.evaluate("expert", env=env, out="out")


def test_a_failed_request_is_retried_and_then_left_out(env, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sesame")
    tries = Counter()

    def respond(body):
        tries[number(body)] += 1
        return 500 if number(body) < 3 else 429 if tries[number(body)] == 1 else solve(body)

    with chat_server(respond) as (url, requests):
        score = agentrl.evaluate(url, "retries=2", "api_key_env=MY_KEY", "model=tasks.csv", env=env)
    assert (score["episodes"], score["failed_episodes"], score["success_rate"], tries[0]) == (9, 3, 1, 3)
    assert "500" in score["first_failure"] and "sesame" not in json.dumps(score)
    assert (requests[0]["key"], requests[0]["model"]) == ("Bearer sesame", "tasks.csv")
    with pytest.raises(UsageError, match="Cannot reach"):
        agentrl.evaluate(url, env=env)


def test_the_usual_key_is_not_sent_to_any_host(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    monkeypatch.setattr(ChatServer, "_list_models", lambda self: ["a"])
    urls = ("https://api.openai.com/v1", "https://api.openai.com.invalid/v1")
    assert [ChatServer(url, ServerOptions())._client.api_key == "sesame" for url in urls] == [True, False]


@pytest.mark.parametrize("reply", [call("maths_double", '{"n": 1'), call("nothing", "{}"), "<tool_call>{"])
def test_a_servers_bad_call_is_the_policys_own_mistake(env, reply):
    with chat_server(lambda body: reply if len(body["messages"]) == 2 else f"<think>Hm.</think>{2 * number(body)}") as (
        url,
        requests,
    ):
        score = agentrl.evaluate(url, env=env)
    assert (score["success_rate"], score["invalid_actions"], score["failed_episodes"]) == (1, 0.5, 0)
    *_, said, error = next(each for each in requests if len(each["messages"]) > 2)["messages"]
    assert all(json.loads(each["function"]["arguments"]) == {} for each in said.get("tool_calls", ()))
    assert error["content"].startswith("Error") and error["role"] == ("user" if isinstance(reply, str) else "tool")


def test_repeated_tries_give_pass_at_k_but_no_narrower_interval(env):
    tries = Counter()

    def respond(body):
        tries[number(body)] += 1
        return str(2 * number(body)) if tries[number(body)] > number(body) % 3 else "wrong"

    with chat_server(respond) as (url, _):
        score = agentrl.evaluate(url, "eval.samples=2", "rollout.concurrency=1", env=env)
    assert (score["episodes"], score["tasks"], score["ci95"]) == (24, 12, list(wilson_interval(6, 12)))
    assert score["pass_at_k"] == pytest.approx({"1": 1 / 2, "2": 2 / 3})
    assert score["pass_hat_k"] == pytest.approx({"1": 1 / 2, "2": 1 / 3})


def test_two_policies_are_paired_on_the_tasks_that_both_finished(env):
    def respond(body):
        n = number(body)
        return 400 if (body["model"], n) == ("old", 5) else str(2 * n * (n > 1 if body["model"] == "new" else n < 3))

    with chat_server(respond) as (url, _):
        score = agentrl.evaluate(url, "model=new", "against.model=old", against=url, env=env)
        assert agentrl.evaluate("expert", "model=old", against=url, env=env)["paired"]["wins"] == 8
    paired = score["paired"]
    assert (score["episodes"], score["against"]["episodes"], paired["tasks"]) == (12, 11, 11)
    assert (paired["wins"], paired["losses"], paired["success_difference"]) == (8, 1, pytest.approx(7 / 11))
    assert paired["p_value"] == pytest.approx(20 / 512)
    with pytest.raises(UsageError, match="cannot change the tasks"):
        agentrl.evaluate("expert", "against.seed=1", against="random", env=env)


def test_a_run_against_its_base_model_repeats_its_own_gain(recipe, model_folder):
    run = agentrl.train(recipe, updates=2)
    score = agentrl.evaluate(run, against=model_folder)
    assert (score["against"], score["paired"]) == (run.result["before"], run.result["gain"]["before"])
    assert score["mean_tokens"] > score["mean_reply_tokens"] > 0
    with pytest.raises(UsageError, match="greedy"):
        agentrl.evaluate(run, "eval.samples=4")
