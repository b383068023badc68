"""The manual's examples and tables against the code."""

import re
from pathlib import Path

import pytest

import agentrl
from agentrl import recipe as schema

DOCS = Path(__file__).parents[1] / "docs"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_example_environment_can_be_solved_and_trained_on(recipe):
    Path("library.py").write_text(python_blocks("environments.md")[0])
    assert agentrl.evaluate("expert", "env.id=library.py:Library")["success_rate"] == 1
    run = agentrl.train(recipe, "env.id=library.py:Library", "rollout.max_tokens=48", updates=1)
    assert run.metrics[0]["episodes"] == 6


@pytest.mark.parametrize("section", ["Recipe", "Rollout", "Eval", "Reinforce", "A2C", "PPO", "GRPO"])
def test_every_key_is_documented(section):
    tables = (DOCS / "recipes.md").read_text() + (DOCS / "algorithms.md").read_text()
    documented = set(re.findall(r"^\| `(?:algorithm\.)?(\w+)\.?`", tables, re.MULTILINE))
    assert getattr(schema, section).model_fields.keys() <= documented
