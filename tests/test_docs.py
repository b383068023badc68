"""The manual's examples and tables against the code."""

import re
from pathlib import Path
from typing import get_args

import pytest

import agentrl
from agentrl import recipe as schema
from agentrl.classic import recipe as classic
from agentrl.classic.algorithms import LEARNERS

DOCS = Path(__file__).parents[1] / "docs"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_example_environment_can_be_solved_and_trained_on(recipe):
    Path("library.py").write_text(python_blocks("environments.md")[0])
    assert agentrl.evaluate("expert", "env.id=library.py:Library")["success_rate"] == 1
    run = agentrl.train(recipe, "env.id=library.py:Library", "rollout.max_tokens=48", updates=1)
    assert run.metrics[0]["episodes"] == 6


@pytest.mark.parametrize(
    "section", ["Recipe", "Rollout", "Eval", "Reinforce", "A2C", "PPO", "GRPO", "Cloning", "DAgger"]
)
def test_every_key_is_documented(section):
    tables = "".join((DOCS / f"{page}.md").read_text() for page in ("recipes", "algorithms", "imitation"))
    documented = set(re.findall(r"^\| `(?:algorithm\.)?(\w+)\.?`", tables, re.MULTILINE))
    assert getattr(schema, section).model_fields.keys() <= documented


def test_the_classic_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(python_blocks("classic.md")[0])
    assert capsys.readouterr().out.endswith("1.0, False, False, {})\n")


def test_every_classic_key_and_algorithm_is_documented():
    first_cells = re.findall(r"^\| (`.*?) \|", (DOCS / "classic.md").read_text(), re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(first_cells)))
    sections = [classic.ClassicRecipe, *get_args(get_args(classic.Algorithm)[0])]
    assert {key for section in sections for key in section.model_fields} | LEARNERS.keys() <= documented
