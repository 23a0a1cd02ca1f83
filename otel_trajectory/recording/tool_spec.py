"""A tool's name and schema, and which of its parameters a model fills and which a framework injects."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import Any

import msgspec

from otel_trajectory.dialects.tools import tool_definitions
from otel_trajectory.recording.values import plain
from otel_trajectory.recording.wrapping import form_of

_SPEC_ATTRIBUTE = "_otel_trajectory_tool"

# An application may have its own `agents` or `workflows` package, so those two are known by exact modules.
_FRAMEWORK_MODULES = re.compile(
    r"(pydantic_ai|agents\.(run|tool)_context|lang(chain|graph)(_core)?|google\.adk|strands|llama_index"
    r"|workflows\.context\.context|autogen(_core|_agentchat)?|agno|(fast)?mcp|semantic_kernel|agent_framework"
    r"|crewai)(\.|$)"
)
# LangChain injects ordinary values for these, so only a parameter's annotation shows that it does.
_INJECTION_MARKS = frozenset(
    {"RunnableConfig", "InjectedState", "InjectedStore", "InjectedToolArg", "InjectedToolCallId"}
)
_CONTEXT_CLASSES = frozenset(
    {
        "RunContext",
        "RunContextWrapper",
        "ToolContext",
        "InvocationContext",
        "ToolRuntime",
        "CancellationToken",
    }
    | {"CallbackManagerForToolRun", "AsyncCallbackManagerForToolRun"}
)
_COMMON_NAMES = frozenset({"Context", "Runtime", "Agent", "Kernel", "BaseStore", "CallbackManager"})
_INJECTED_CLASSES = _INJECTION_MARKS | _CONTEXT_CLASSES | _COMMON_NAMES
# Where frameworks' tool objects keep the function and the schema.
_FUNCTION_FIELDS = ("function", "func", "coroutine", "fn")
_SCHEMA_FIELDS = ("params_json_schema", "parameters_json_schema", "inputSchema", "input_schema")

_by_name: dict[str, ToolSpec] = {}


class ToolSpec:
    """A function and the options that `tool` was given for it."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        irreversible: bool = False,
        ignore: Iterable[str] = (),
        max_age: timedelta | float | None = None,
    ) -> None:
        self.function, self.irreversible, self.max_age = function, irreversible, max_age
        self.name: str = name or getattr(
            getattr(function, "func", function), "__name__", type(function).__name__
        )
        self.form = form_of(function)
        self._ignore = {ignore} if isinstance(ignore, str) else set(ignore)

    def register(self, wrapper: Callable[..., Any]) -> None:
        setattr(wrapper, _SPEC_ATTRIBUTE, self)
        _by_name[self.name] = self

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        """The arguments that a model would have given, by name, and the call's id if a framework tells it."""
        positional, rest = self._positions
        given = dict(zip(positional, args, strict=False), **kwargs)
        if len(args) > len(positional):
            given[rest] = args[len(positional) :]
        arguments, call_id = {}, None
        for name, value in given.items():
            if name in self._left_out or _is_injected_type(type(value)):
                call_id = call_id or _call_id_in(name, value)
            else:
                arguments[name] = value
        return plain(arguments), call_id

    @cached_property
    def definition(self) -> dict[str, Any]:
        # A call shows by its value whether an argument is a framework's context. Here there is only a name.
        left_out = self._left_out | {
            n for n, hint in self._hints.items() if _names_any(hint, _CONTEXT_CLASSES)
        }
        fields = [p for p in self._parameters if p.name not in left_out and p.kind not in _VARIADIC]
        schema = {
            "type": "object",
            "properties": {field.name: _schema_of(self._hints.get(field.name, Any)) for field in fields},
            "required": [field.name for field in fields if field.default is field.empty],
        }
        return _definition(self.name, inspect.getdoc(self.function), schema, self.irreversible)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        try:
            return list(inspect.signature(self.function).parameters.values())
        except (TypeError, ValueError):  # some built-in functions have none
            return []

    @cached_property
    def _positions(self) -> tuple[list[str], str]:
        names = [p.name for p in self._parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        return names, next((p.name for p in self._parameters if p.kind is p.VAR_POSITIONAL), "args")

    @cached_property
    def _hints(self) -> dict[str, Any]:
        """Resolved at first use, since an annotation may name a class that is defined after the tool."""
        annotated = (p for p in self._parameters if p.annotation is not p.empty)
        return {p.name: resolve_annotation(p.annotation, self.function) for p in annotated}

    @cached_property
    def _left_out(self) -> set[str]:
        receiver = {p.name for p in self._parameters[:1]} & {"self", "cls"}
        return self._ignore | receiver | {name for name, hint in self._hints.items() if _is_injected(hint)}


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def resolve_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    """One annotation of a function as a type, or unchanged if it names what only a type checker imports."""
    with suppress(Exception):
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        return typing.get_type_hints(holder, globals_of(function), include_extras=True)["it"]
    return annotation


def spec_of(tool: object) -> ToolSpec | None:
    """The spec of a function that `tool` wrapped, also from inside a framework's tool object."""
    for candidate in (tool, *(getattr(tool, field, None) for field in _FUNCTION_FIELDS)):
        if isinstance(spec := getattr(candidate, _SPEC_ATTRIBUTE, None), ToolSpec):
            return spec
    return None


def spec_named(name: str) -> ToolSpec | None:
    """The spec of the function that `tool` last wrapped under this name."""
    return _by_name.get(name)


def is_wrapped(name: str) -> bool:
    """Whether `tool` has wrapped any function under this name."""
    return name in _by_name


def definition_of(tool: Any) -> dict[str, Any]:
    """A tool's definition, from a function, a name, a provider's JSON or a framework's tool object."""
    if isinstance(tool, str | dict):
        known = next(iter(tool_definitions([plain(tool)])), None)
        if known is not None:
            return _definition(known.name, known.description, known.parameters, known.irreversible)
    spec, name = spec_of(tool), getattr(tool, "name", None)
    if not isinstance(name, str):
        return (spec or ToolSpec(tool)).definition
    functions = (getattr(tool, field, None) for field in _FUNCTION_FIELDS)
    spec = spec or next((ToolSpec(function) for function in functions if callable(function)), None)
    if spec is not None:
        description = getattr(tool, "description", None) or spec.definition.get("description")
        return _definition(name, description, spec.definition["parameters"], spec.irreversible)
    # The object hides its function, so only the name can tell whether that was marked.
    schema = next(filter(None, (getattr(tool, field, None) for field in _SCHEMA_FIELDS)), None)
    irreversible = name in _by_name and _by_name[name].irreversible
    return _definition(name, getattr(tool, "description", None), schema, irreversible)


def _definition(name: str, description: object, schema: object, irreversible: bool) -> dict[str, Any]:
    fields = {"name": name, "description": description, "parameters": schema, "irreversible": irreversible}
    return {"type": "function"} | {key: plain(value) for key, value in fields.items() if value}


def _schema_of(hint: Any) -> dict[str, Any]:
    with suppress(Exception):  # a type that has no JSON form may be anything
        return msgspec.json.schema(hint, schema_hook=lambda kind: dict(kind.model_json_schema()))  # type: ignore[attr-defined]
    return {}


def _is_injected(hint: Any) -> bool:
    if isinstance(hint, str):
        return _names_any(hint, _INJECTION_MARKS)
    return any(_is_injected_type(part if isinstance(part, type) else type(part)) for part in _parts(hint))


def _names_any(hint: Any, classes: frozenset[str]) -> bool:
    """Whether an annotation that could not be resolved mentions one of `classes`."""
    return isinstance(hint, str) and not classes.isdisjoint(re.findall(r"\w+", hint))


def _parts(hint: Any) -> Iterator[Any]:
    """A hint's own class, and the members of a union or the marks of an `Annotated`."""
    origin = typing.get_origin(hint)
    yield origin or hint
    if origin in (typing.Annotated, typing.Union, type(int | str)):
        for argument in typing.get_args(hint):
            yield from _parts(argument)


def _is_injected_type(kind: type) -> bool:
    return kind.__module__ != "builtins" and any(
        base.__name__ in _INJECTED_CLASSES and _FRAMEWORK_MODULES.match(str(base.__module__))
        for base in kind.__mro__
    )


def _call_id_in(name: str, value: object) -> str | None:
    if name == "tool_call_id":
        return value if isinstance(value, str) else None
    if not _is_injected_type(type(value)):
        return None
    call_id = getattr(value, "tool_call_id", None) or getattr(value, "function_call_id", None)
    return call_id if isinstance(call_id, str) else None
