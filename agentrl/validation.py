"""Checks settings against their schema, with messages that name the key."""

from collections.abc import Iterator
from typing import Any, get_args

import pydantic

from agentrl_envs import UsageError
from agentrl_envs.errors import suggest


def validate(schema: Any, data: Any, prefix: str = "") -> Any:
    try:
        return pydantic.TypeAdapter(schema).validate_python(data)
    except pydantic.ValidationError as error:
        problems = (_explain(problem, list(_keys(schema, prefix)), prefix) for problem in error.errors())
        raise UsageError("\n".join(dict.fromkeys(problems))) from None


def _keys(schema: Any, prefix: str) -> Iterator[str]:
    """Every dotted key of a schema, through its unions and sections."""
    if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
        for name, field in schema.model_fields.items():
            key = f"{prefix}.{name}".lstrip(".")
            yield key
            yield from _keys(field.annotation, key)
    for member in get_args(schema):
        yield from _keys(member, prefix)


def _explain(problem: Any, known: list[str], prefix: str) -> str:
    key, variant = prefix, ""
    for index, part in enumerate(problem["loc"], 1):
        longer = f"{key}.{part}".lstrip(".")
        # The location also names the member of a union that was tried, which is no key.
        if longer in known or (problem["type"] == "extra_forbidden" and index == len(problem["loc"])):
            key = longer
        else:
            variant = part
    if problem["type"] == "missing":
        return f"'{key}' is required."
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "union_tag_invalid":
        tag, names = problem["ctx"]["tag"], problem["ctx"]["expected_tags"].replace("'", "").split(", ")
        return f"Unknown {key} '{tag}'. {suggest(tag, names)}"
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg']}, not {problem['input']!r:.80}."
    if key in known:
        return f"'{key}' does not apply to {variant}."
    section, _, name = key.rpartition(".")
    siblings = [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == section]
    name = "learning_rate" if name == "lr" else name
    for other in known:
        if other.rpartition(".")[2] == name:
            return f"Unknown key '{key}'. Did you mean '{other}'?"
    return f"Unknown key '{key}'. {suggest(name, siblings, prefix=section and f'{section}.')}"
