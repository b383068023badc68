import inspect
import sys

import pytest

from agentrl import cli
from agentrl.core import baselines, losses, returns
from agentrl.verification import by_hand, classic, language_model, table
from agentrl.verification.check import Check


def plant(monkeypatch, module, right, wrong):
    """Change the module's source, and replace its functions wherever they have been imported."""
    source, faulty = inspect.getsource(module), {"__name__": "faulty"}
    assert right in source
    exec(source.replace(right, wrong), faulty)
    originals = {id(value): name for name, value in vars(module).items() if inspect.isfunction(value)}
    for user in [each for name, each in sys.modules.items() if name.startswith("agentrl")]:
        for name, value in list(vars(user).items()):
            if id(value) in originals:
                monkeypatch.setattr(user, name, faulty[originals[id(value)]])


def verify(monkeypatch, capsys, checks):
    monkeypatch.setattr(table, "SECTIONS", {"Only these": checks})
    monkeypatch.setattr(sys, "argv", ["agentrl", "verify"])
    with pytest.raises(SystemExit) as exit:
        cli.main()
    return exit.value.code, [line for line in capsys.readouterr().out.splitlines() if line.startswith("MISS")]


@pytest.mark.parametrize(
    "checks",
    [
        by_hand.checks,
        classic.deep_q,
        classic.policy_gradient,
        classic.search_and_imitation,
        classic.teams,
        classic.tabular,
    ],
)
def test_the_known_answers_are_met(monkeypatch, capsys, checks):
    assert verify(monkeypatch, capsys, checks) == (0, [])


def test_a_transformer_finds_the_optimal_policy_and_its_values():
    checks = list(language_model.checks(["a2c"]))
    assert len(checks) == 2 and [check for check in checks if not check.passed] == []


@pytest.mark.parametrize(
    ("module", "right", "wrong", "row"),
    [
        (losses, "return -log_probs * adv", "return log_probs * adv", "loss gradient"),
        (losses, "return -torch.minimum", "return torch.minimum", "loss at ratios"),
        (losses, "ratio.clamp(1 - clip, 1 + clip)", "ratio", "loss at ratios"),
        (losses, "torch.minimum", "torch.maximum", "its gradient"),
        (returns, "next_values.masked_fill(terminated | ~stops, 0)", "0", "when truncated"),
        (
            returns,
            "td_targets(rewards, next_values, terminated,",
            "td_targets(rewards, next_values, terminated | truncated,",
            "when truncated",
        ),
        (returns, "next_values.masked_fill(terminated, 0)", "next_values", "when terminated"),
        (returns, "return rewards + gamma", "return rewards - gamma", "target of r = -10"),
        (returns, "stops = terminated | truncated", "stops = terminated.clone()", "stops at a time limit"),
        (returns, "gamma * lam", "gamma", "GAE at lambda"),
        (baselines, "count / (count - 1)", "1", "less the others' mean"),
    ],
)
def test_a_fault_planted_in_the_core_is_found(monkeypatch, capsys, module, right, wrong, row):
    plant(monkeypatch, module, right, wrong)
    status, misses = verify(monkeypatch, capsys, by_hand.checks)
    assert status == 1 and any(row in line for line in misses)


def test_the_learners_use_the_core_that_is_checked(monkeypatch):
    plant(monkeypatch, returns, "return rewards + gamma", "return rewards - gamma")
    assert not next(classic.deep_q()).passed


def test_a_measurement_that_is_missing_or_not_a_number_is_a_miss():
    assert not any(Check("", "", [1, 1], measured).passed for measured in ([1], [1, float("nan")]))
