"""Environments on the Gymnasium API. Nothing here needs torch."""

from agentrl_envs.bridge import AsText
from agentrl_envs.calls import format_call
from agentrl_envs.errors import ServiceUnavailable, ToolError, UsageError
from agentrl_envs.registry import env_factory
from agentrl_envs.spaces import AnyText
from agentrl_envs.tool_env import ToolEnv
from agentrl_envs.tools import Tool, tool

__all__ = [
    "AnyText",
    "AsText",
    "ServiceUnavailable",
    "Tool",
    "ToolEnv",
    "ToolError",
    "UsageError",
    "env_factory",
    "format_call",
    "tool",
]
