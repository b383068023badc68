"""What a recipe may say, and the defaults. docs/recipes.md explains each key."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from agentrl.episodes import SPLIT_SIZE, Split
from agentrl_envs import UsageError
from agentrl_envs.registry import EnvFactory, env_factory

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Device = Literal["auto", "cpu", "cuda"]
Dtype = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Env(Section):
    """Keys other than `id` go to the environment."""

    model_config = ConfigDict(extra="allow")
    id: str

    def factory(self) -> EnvFactory:
        return env_factory(self.id, **self.model_extra or {})


class _PolicyGradient(Section):
    name: str
    learning_rate: NonNegativeFloat | None = None
    entropy_weight: NonNegativeFloat = 0.0
    exploration_weight: NonNegativeFloat = 0.05
    format_weight: NonNegativeFloat = 0.3
    kl_weight: NonNegativeFloat = 0.0
    minibatches: PositiveInt = 1


class _PerStep(_PolicyGradient):
    gamma: Fraction = 1.0
    credit: Literal["turn", "token"] = "turn"
    scale_rewards: bool = True


class ActorCritic(_PerStep):
    value_weight: NonNegativeFloat = 0.5
    value_learning_rate: NonNegativeFloat = 2e-2


class Clipped(_PolicyGradient):
    clip: PositiveFloat = 0.2
    epochs: PositiveInt = 1
    kl_stop: PositiveFloat | None = 0.5


class Reinforce(_PerStep):
    name: Literal["reinforce"] = "reinforce"
    baseline: Literal["none", "batch_mean", "leave_one_out", "group_normalised"] = "leave_one_out"


class A2C(ActorCritic):
    name: Literal["a2c"] = "a2c"
    n_steps: PositiveInt = 5


class PPO(ActorCritic, Clipped):
    name: Literal["ppo"] = "ppo"
    gae_lambda: Fraction = 0.95
    minibatches: PositiveInt = 2


class GRPO(Clipped):
    name: Literal["grpo"] = "grpo"


def switchable(section: type[Section]) -> BeforeValidator:
    """`true` is short for the section's defaults, and `false` for none."""
    return BeforeValidator(lambda on: (section() if on else None) if type(on) is bool else on)


def named(value: Any) -> Any:
    """`algorithm: ppo` is short for `algorithm: {name: ppo}`."""
    value = {"name": value} if isinstance(value, str) else value
    return (
        {**value, "name": str(value.get("name", "ppo")).lower().replace("-", "_")} if isinstance(value, dict) else value
    )


Algorithm = Annotated[Reinforce | A2C | PPO | GRPO, Field(discriminator="name"), BeforeValidator(named)]


class Rollout(Section):
    tasks: int = Field(6, ge=1, le=65_536)
    group: int = Field(4, ge=1, le=1_024)
    temperature: PositiveFloat = 0.7
    grammar: bool = True
    thinking: NonNegativeInt = Field(0, strict=True)
    max_tokens: PositiveInt = 256
    max_turns: PositiveInt | None = None
    max_context: PositiveInt | None = None
    at_once: int = Field(128, ge=1, le=4_096)


class Lora(Section):
    rank: PositiveInt = 16
    alpha: PositiveFloat = 32
    target_modules: str | list[str] = "all-linear"


class Eval(Section):
    episodes: int = Field(200, ge=1, le=SPLIT_SIZE)
    split: Split = "test"
    temperature: NonNegativeFloat = 0.0


class Setting(Section):
    """All that is needed to score a policy."""

    env: Env
    rollout: Rollout = Rollout()
    eval: Eval = Eval()
    seed: Seed = 0
    device: Device = "auto"
    dtype: Dtype = "auto"
    token_budget: PositiveInt = 1024


class Recipe(Setting):
    model: str = Field(min_length=1)
    algorithm: Algorithm = PPO()
    lora: Annotated[Lora | None, switchable(Lora)] = Lora()
    updates: PositiveInt = 50
    save_every: PositiveInt = 10
    keep_checkpoints: PositiveInt = 2
    activation_checkpointing: bool = False
    report_to: list[str] = []

    @model_validator(mode="after")
    def _complete(self) -> "Recipe":
        check_batch(self.algorithm, self.rollout)
        rate = learning_rate(self.algorithm, adapter=self.lora is not None)
        return self.model_copy(update={"algorithm": self.algorithm.model_copy(update={"learning_rate": rate})})


def learning_rate(algorithm: Algorithm, adapter: bool) -> float:
    """The one given, or else the default: lower for PPO's two steps an update, and far lower for a whole model."""
    if algorithm.learning_rate is not None:
        return algorithm.learning_rate
    with_adapter, without = (4e-4, 2e-5) if isinstance(algorithm, PPO) else (6e-4, 3e-5)
    return with_adapter if adapter else without


def check_batch(algorithm: Algorithm, rollout: Rollout) -> None:
    by_group = isinstance(algorithm, GRPO) or getattr(algorithm, "baseline", "") in (
        "leave_one_out",
        "group_normalised",
    )
    if by_group and rollout.group < 2:
        raise UsageError(
            f"{algorithm.name} compares episodes of one task, so rollout.group must be at least 2. "
            "With groups of 1, use ppo, a2c, or reinforce with algorithm.baseline=batch_mean."
        )
