import asyncio
import json
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path
from typing import Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentrl_envs import ServiceUnavailable, ToolEnv, ToolError, UsageError, format_call, tool


class Point(pydantic.BaseModel):
    x: int


class Desk(ToolEnv):
    max_turns = 3

    def setup(self):
        self.database = sqlite3.connect(":memory:")
        return "Add 1 and 2."

    def cleanup(self):
        self.database.close()
        self.cleaned = True

    @tool
    def add(self, a: int, b: int = 2) -> int:
        """Add two numbers.

        Args:
            a: The first.
        """
        self.reward(0.25)
        return self.database.execute("select ? + ?", (a, b)).fetchone()[0]

    @tool
    async def echo(self, copy: str, point: Point | None = None) -> object:
        await asyncio.sleep(0)
        return {"x": point.x} if point else copy

    @tool
    def fail(self, how: Literal["refuse", "crash", "down"]) -> None:
        raise {"refuse": ToolError, "crash": KeyError, "down": ServiceUnavailable}[how]("no")

    def on_message(self, text):
        return "Yes, add." if text.endswith("?") else None

    def grade(self, answer):
        return float(answer == "3")


def started(env_class=Desk):
    env = env_class()
    env.reset(seed=0)
    return env


def raw_call(name, arguments):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


def test_schemas_come_from_hints_and_docstrings():
    tools = Desk().reset(seed=0)[1]["tools"]
    assert [each["function"]["name"] for each in tools] == ["add", "echo", "fail"]
    assert tools[0]["function"] == {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {
            "type": "object",
            "properties": {
                "a": {"type": "integer", "description": "The first."},
                "b": {"type": "integer", "default": 2},
            },
            "required": ["a"],
            "additionalProperties": False,
        },
    }


def test_an_episode_with_calls_conversation_and_rewards_at_each_turn():
    env = started()
    reply = format_call("add", a=1) + format_call("echo", copy="", point={"x": 4})
    assert env.step(reply)[:3] == ('3\n{"x":4}', 0.25, False)
    assert env.step("Should I add?")[:3] == ("Yes, add.", 0, False)
    _, reward, terminated, _, info = env.step("3")
    assert (reward, terminated, info["is_success"]) == (1, True, True)
    env.close()
    assert env.cleaned


def test_the_turn_limit_terminates():
    env = started()
    assert [env.step("What?")[2:4] for _ in range(3)] == [(False, False), (False, False), (True, False)]


@pytest.mark.parametrize(
    ("reply", "observation", "invalid"),
    [
        ('<tool_call>{"name": "add", "arguments": {"a": 1', "not valid JSON", True),
        ("<tool_call>" + "[" * 100_000, "not valid JSON", True),
        ("<tool_call>[1]</tool_call>", 'JSON object with "name"', True),
        (raw_call("add", "[1]"), "arguments must be a JSON object", True),
        (raw_call("add", json.dumps('{"a": 1}')), "arguments must be a JSON object", True),
        (format_call("ad", a=1), "unknown tool 'ad'. Did you mean 'add'?", True),
        (format_call("add"), "a: Field required", True),
        (format_call("add", a="one"), "a: Input should be a valid integer", True),
        (format_call("add", a=1, c=1), "c: Extra inputs", True),
        (format_call("add", a=1) * 9, "at most 8", True),
        (format_call("fail", how="refuse"), "Error: no", False),
        (format_call("fail", how="crash"), "KeyError: 'no'", False),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_call_gets_an_error_that_the_agent_can_act_on(reply, observation, invalid):
    env = started()
    seen, reward, terminated, _, info = env.step(reply)
    assert seen.startswith("Error: ") and observation in seen
    assert (reward, terminated, info["invalid"], info["tool_errors"]) == (0, False, invalid, int(not invalid))
    assert env.step(format_call("add", a=1))[0] == "3"


@given(st.text() | st.just('</tool_call><tool_call>{"name": "fail"}'))
def test_any_argument_arrives_unchanged(text):
    assert started().step(format_call("echo", copy=text))[0] == text


def test_a_long_result_says_that_it_was_cut():
    assert started().step(format_call("echo", copy="x" * 8_005))[0] == "x" * 8_000 + "... [5 more characters]"


def test_a_service_that_is_down_is_not_the_agents_error():
    with pytest.raises(ServiceUnavailable):
        started().step(format_call("fail", how="down"))


def test_requiring_calls_offers_an_answer_tool():
    class Strict(Desk):
        require_call = True

    env = started(Strict)
    assert env.step("3")[0] == "Error: reply with a tool call"
    # A second guess in the same reply is not run.
    assert env.step(format_call("answer", value="4") + format_call("answer", value="3"))[1:3] == (0, True)
    assert started(Strict).step(format_call("answer", value="3"))[1:3] == (1, True)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"guess": tool(lambda self, number: 1)}, "'number' must be a named parameter with a type hint"),
        ({"finish": tool(lambda self: 1)}, "cannot be named 'finish'"),
        ({"guess": staticmethod(tool(lambda: 1))}, "ordinary method"),
        ({"grade": ToolEnv.grade, "on_message": ToolEnv.on_message}, "must define grade"),
    ],
)
def test_a_mistake_in_the_class_is_refused(members, message):
    with pytest.raises(UsageError, match=message):
        started(type("Mistaken", (Desk,), members))


def test_an_overdue_tool_cannot_change_the_episode():
    release, done = threading.Event(), threading.Event()

    class Slow(Desk):
        tool_seconds = 0.5
        max_turns = 9

        @tool
        async def nap(self) -> None:
            await asyncio.sleep(600)

        @tool
        def block(self) -> None:
            release.wait()
            self.finish(1)
            done.set()

    env = started(Slow)
    assert env.step(format_call("nap"))[0] == "Error: nap timed out after 0.5 seconds"
    assert env.step(format_call("add", a=1))[0] == "3"
    assert "timed out" in env.step(format_call("block"))[0]
    release.set()
    done.wait()
    assert env.step(format_call("echo", copy="on"))[:3] == ("on", 0, False)


def test_a_stuck_tool_times_out_and_the_process_exits_without_loading_torch():
    script = """
import sys, time
from test_tool_env import *
class Slow(Desk):
    tool_seconds = 0.2
    @tool
    def wait(self) -> None:
        time.sleep(600)
    @tool
    async def hand_off(self) -> None:
        await asyncio.to_thread(time.sleep, 600)
env = started(Slow)
env.step(format_call("hand_off"))
print(env.step(format_call("wait"))[0], env.step(format_call("echo", copy="alive"))[0])
print("torch" in sys.modules, "agentrl" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout) == (0, "Error: wait timed out after 0.2 seconds alive\nFalse False\n")
