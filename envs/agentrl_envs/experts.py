"""Scripted policies for Gymnasium's classic tasks. Each reads the environment's state and returns its action."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from agentrl_envs.control import task_name
from agentrl_envs.errors import UsageError
from agentrl_envs.planning import transition_table

Expert = Callable[[Any], Any]
"""From an unwrapped environment to the action that it should be given."""

# Below 1, so that the plan prefers the shorter of two ways.
PLANNING_GAMMA = 0.99


def expert_for(env: gymnasium.Env) -> Expert:
    if hasattr(env.unwrapped, "expert"):
        return lambda task: task.expert()
    if task_name(env) in _SCRIPTS:
        return _SCRIPTS[task_name(env)]
    if table := transition_table(env):
        plan = table.value_iteration(PLANNING_GAMMA).argmax(1)
        return lambda task: int(plan[task.s])
    raise UsageError(f"{task_name(env)} has no expert() method, and no scripted expert is built in for it.")


def _cart_pole(task: Any) -> int:
    position, velocity, angle, spin = task.state
    return int(0.1 * position + 0.3 * velocity + 3 * angle + spin > 0)


def _acrobot(task: Any) -> int:
    _, _, shoulder_speed, elbow_speed = task.state
    return 2 if 0.5 * elbow_speed - shoulder_speed > 0 else 0


def _mountain_car(task: Any) -> int:
    """Push along the motion, but turn back early on the left slope, and back up first unless the start is far left."""
    position, velocity = task.state
    if velocity == 0:
        return 2 if position < -0.48 else 0
    return 2 if velocity > 0 or position < -0.9 else 0


def _pendulum(task: Any) -> np.ndarray:
    """Pump in energy until the pendulum could just reach the top, and balance it there."""
    angle, speed = (task.state[0] + np.pi) % (2 * np.pi) - np.pi, task.state[1]
    missing_energy = 1.5 * task.g * (1 - np.cos(angle)) - speed**2 / 2
    torque = -12 * angle - 2.5 * speed if abs(angle) < 0.5 else missing_energy * speed
    return np.clip([torque], -task.max_torque, task.max_torque).astype(np.float32)


def _blackjack(task: Any) -> int:
    """Basic strategy: 1 hits and 0 sticks."""
    total, dealer, soft = task._get_obs()
    if soft:
        return int(total < (18 if 2 <= dealer <= 8 else 19))
    return int(total < (12 if 4 <= dealer <= 6 else 13 if 2 <= dealer <= 3 else 17))


_SCRIPTS: dict[str, Expert] = {
    "CartPole": _cart_pole,
    "Acrobot": _acrobot,
    "MountainCar": _mountain_car,
    "Pendulum": _pendulum,
    "Blackjack": _blackjack,
}
