"""Typed functions as tools: their schemas, and the checking of arguments."""

import inspect
import typing
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from agentrl_envs.errors import ToolError, UsageError

Function = TypeVar("Function", bound=Callable[..., Any])


def tool(method: Function) -> Function:
    """Mark a method of a `ToolEnv` as a tool."""
    method.is_tool = True  # type: ignore[attr-defined]
    return method


class _WithoutTitles(GenerateJsonSchema):
    """Titles only repeat the names, and every token of a schema is paid for in each prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Tool:
    """A method's OpenAI-style schema, made from its type hints and docstring."""

    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        self.name = name
        docstring = docstring_parser.parse(inspect.getdoc(method) or "")
        notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
        hints = typing.get_type_hints(method, include_extras=True)
        fields: dict[str, Any] = {}
        for parameter in list(inspect.signature(method).parameters.values())[1:]:
            if parameter.name not in hints or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise UsageError(f"Tool '{name}': '{parameter.name}' must be a named parameter with a type hint.")
            note: dict[str, Any] = {"description": notes[parameter.name]} if notes.get(parameter.name) else {}
            # Aliases let parameters have names that pydantic reserves, such as `schema` or `copy`.
            hint: Any = hints[parameter.name]
            hint = Annotated[hint, pydantic.Field(alias=parameter.name, **note)]
            fields[f"arg_{parameter.name}"] = (hint, ... if parameter.default is parameter.empty else parameter.default)
        try:
            self._arguments = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
            parameters = self._arguments.model_json_schema(schema_generator=_WithoutTitles)
        except pydantic.PydanticUserError as error:
            raise UsageError(f"Tool '{name}' has a parameter that JSON cannot express: {error.message}") from error
        del parameters["title"]
        self.schema = {
            "type": "function",
            "function": {"name": name, "description": (docstring.description or "").strip(), "parameters": parameters},
        }

    def check(self, arguments: Any) -> dict[str, Any]:
        """The arguments as the method's own types, or a `ToolError` that says what to mend."""
        if not isinstance(arguments, dict):
            raise ToolError("arguments must be a JSON object")
        try:
            checked = self._arguments.model_validate(arguments)
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            raise ToolError("; ".join(problems)) from error
        return {field.removeprefix("arg_"): value for field, value in checked}


@cache
def tools_of(env_class: type) -> dict[str, Tool]:
    """The marked methods of a class, its own first. An override of a tool is a tool."""
    names = []
    for name, member in (item for base in env_class.__mro__ for item in vars(base).items()):
        if hasattr(member, "is_tool") or hasattr(getattr(member, "__func__", None), "is_tool"):
            if isinstance(member, staticmethod | classmethod):
                raise UsageError(f"Tool '{name}' must be an ordinary method that takes self.")
            names.append(name)
    return {name: Tool(name, getattr(env_class, name)) for name in dict.fromkeys(names)}
