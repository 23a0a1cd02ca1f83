"""Finds the functions that an agent can reach, to tell its own tools from others of the same names.

It follows what code names, and what those objects hold. It runs none of the application's code.
"""

from __future__ import annotations

import dis
import gc
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from otel_trajectory.recording.tool import tool
from otel_trajectory.recording.tool_spec import ToolSpec, spec_named, spec_of

_INSTALLED = re.compile(r"\b(?:site|dist)-packages\b")
_MAX_OBJECTS, _MAX_HELD = 50_000, 2000  # in all, and by one object


class AgentRoots(NamedTuple):
    """The objects through which an agent is started, and the module whose code starts it."""

    objects: list[Any]
    module: str | None


def roots_after(frame: FrameType) -> AgentRoots:
    """The objects that a frame's code names from here on, as in the block that it is about to enter."""
    names: set[str] = set()
    for each in dis.get_instructions(frame.f_code):
        if each.offset > frame.f_lasti and isinstance(each.argval, CodeType):
            names |= _names_in(each.argval)
        elif each.offset > frame.f_lasti and each.opname.startswith(("LOAD", "IMPORT")):
            named = each.argval if isinstance(each.argval, tuple) else [each.argval]
            names.update(() if each.opcode in dis.hasconst else named)
    return AgentRoots(
        [*_named(names, {**frame.f_globals, **frame.f_locals})], frame.f_globals.get("__name__")
    )


class ReachableTools:
    """How many references lead from `roots` to the functions that have a wrapped tool's name.

    What a wrapped tool uses is out of reach unless `enters` says, by its name, that its body runs.
    """

    def __init__(self, roots: AgentRoots, enters: Callable[[str], bool]) -> None:
        self._enters, self._depth = enters, 0
        self._wrapped: dict[str, tuple[int, ToolSpec]] = {}
        self._unwrapped: dict[str, dict[object, int]] = {}  # by their code
        self._codes: set[CodeType] = set()  # with those of the functions that it makes as it runs
        # An agent that was installed as a package is still the application.
        self._package = str(roots.module).partition(".")[0]
        level = roots.objects
        seen: dict[int, Any] = {id(sys.modules): None}  # it leads to everything
        while level and len(seen) < _MAX_OBJECTS:
            new = {id(item): item for item in level if id(item) not in seen and gc.is_tracked(item)}
            seen |= new
            held = (inner for item in new.values() for inner in islice(self._held_by(item), _MAX_HELD))
            level, self._depth = list(islice(held, _MAX_OBJECTS)), self._depth + 1
        self._wraps_tools = id(tool) in seen

    def distances(self, spec: ToolSpec, *, was_wrapped: bool) -> tuple[float, float]:
        """To the nearest wrapped function with the tool's name, and to the nearest that is not wrapped.

        What the agent's wrapped one is made of, such as a client's method of that name, is not counted. Nor
        is any method, if the tool `was_wrapped` in the recording and the agent reaches a wrapped function.
        """
        distance: float = math.inf
        if spec.name in self._wrapped:
            distance, spec = self._wrapped[spec.name]
        elif self._wraps_tools and _code_of(spec.function) in self._codes:
            distance = _MAX_OBJECTS  # it is yet to be wrapped, and so is further than any other
        others = self._unwrapped.get(spec.name, {})
        if was_wrapped and spec.name in self._wrapped and not _is_of_a_method(_code_of(spec.function)):
            others = {code: depth for code, depth in others.items() if not _is_of_a_method(code)}
        if others and distance < math.inf:
            inside = ReachableTools(AgentRoots([spec.function], self._package), self._enters)
            own = {_code_of(spec.function), *inside._unwrapped.get(spec.name, ())}
            others = {code: depth for code, depth in others.items() if code not in own}
        return distance, min(others.values(), default=math.inf)

    def _held_by(self, item: Any) -> Iterator[Any]:
        kind = type(item)  # `isinstance` would ask a proxy for its class
        if kind is FunctionType:
            yield from self._used_by(item)
        elif issubclass(kind, ModuleType):
            yield from _tools_in(vars(item)) if self._is_application(vars(item)) else ()
        elif issubclass(kind, type):
            for base in item.__mro__:
                if self._is_application(getattr(sys.modules.get(base.__module__), "__dict__", {})):
                    yield from list(vars(base).values())
        elif kind is not FrameType and not str(kind.__module__).startswith("otel_trajectory."):
            for name, value in list(islice(item.items(), _MAX_HELD)) if kind is dict else ():
                if type(name) is str and type(value) in (FunctionType, MethodType) and not spec_of(value):
                    self._note_unwrapped(name, value)  # a table of tools
            yield from gc.get_referents(item)

    def _used_by(self, function: FunctionType) -> Iterator[Any]:
        if (spec := spec_of(function)) is not None:
            self._wrapped.setdefault(spec.name, (self._depth, spec))
            yield from [spec.function] * self._enters(spec.name)
            return
        yield from (function.__defaults__, function.__kwdefaults__, function.__dict__)
        code, enclosed = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not yet set
                enclosed[name] = cell.cell_contents
        if not self._is_application(function.__globals__):
            yield from enclosed.values()
            return
        self._note_unwrapped(function.__name__, function)
        self._codes.update(_codes_in(code))
        yield from _named(_names_in(code), function.__globals__ | enclosed)

    def _note_unwrapped(self, name: str, function: Any) -> None:
        if spec_named(name):
            self._unwrapped.setdefault(name, {}).setdefault(_code_of(function), self._depth)

    def _is_application(self, namespace: Mapping[str, Any]) -> bool:
        package = str(namespace.get("__name__")).partition(".")[0]
        if package in sys.stdlib_module_names or package == "otel_trajectory":
            return False
        return package == self._package or not _INSTALLED.search(str(namespace.get("__file__")))


def _named(names: set[str], namespace: Mapping[str, Any]) -> Iterator[Any]:
    """What these names stand for in a namespace, and in the modules among those or that they import."""
    found = [namespace[name] for name in names if name in namespace]
    found += _tools_in(namespace) if "globals" in names else ()
    package = namespace.get("__package__")
    found += filter(
        None,
        (sys.modules.get(f"{package}.{name}") or sys.modules.get(name) for name in names - namespace.keys()),
    )
    modules: set[int] = set()
    for item in found:  # which grows
        if issubclass(type(item), ModuleType) and id(item) not in modules:
            modules.add(id(item))
            found += (vars(item)[name] for name in names if name in vars(item))
            found += [tool] * (item is sys.modules["otel_trajectory"] and "tool" in names)  # it loads lazily
        yield item


def _tools_in(namespace: Mapping[str, Any]) -> list[Any]:
    """What a look-up by a tool's name would find."""
    return [value for name, value in list(namespace.items()) if spec_named(name)]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes_in(constant) if isinstance(constant, CodeType) else ()


def _names_in(code: CodeType) -> set[str]:
    return {name for each in _codes_in(code) for name in (*each.co_names, *each.co_freevars)}


def _is_of_a_method(code: object) -> bool:
    return isinstance(code, CodeType) and "." in code.co_qualname.rpartition("<locals>.")[2]


def _code_of(function: Any) -> Any:
    return getattr(function, "__code__", None) or id(function)
