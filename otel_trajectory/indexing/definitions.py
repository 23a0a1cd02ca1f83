"""What defines a user's check, so that its results stand until that changes."""

from __future__ import annotations

import ast
import inspect
import re
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from otel_trajectory.model.json_values import digest

_MAX_DEPTH = 6
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def definition_of(check: Any) -> str:
    """A digest of a check's name, the values bound to it, and the syntax tree of its whole module."""
    return digest(ascii(_describe(check, _MAX_DEPTH)))


def _describe(value: Any, depth: int) -> Any:
    """A value in terms that are the same in every process. Only what can be called is looked into."""
    if depth == 0:
        return None
    describe = partial(_describe, depth=depth - 1)
    match value:
        case partial():
            return describe([value.func, value.args, value.keywords])
        case MethodType():
            return describe([value.__func__, getattr(value.__self__, "__dict__", value.__self__)])
        case FunctionType():
            tree, code = _module_tree(value), value.__code__
            bound = [value.__defaults__, value.__kwdefaults__, *_closure_of(value)]
            if tree is None:  # as in a notebook
                bound += [code, *(value.__globals__.get(name) for name in code.co_names)]
            elif code.co_name == "<lambda>":
                bound.append(code)
            return [value.__qualname__, tree, *map(describe, bound)]
        case CodeType():
            return [value.co_code, value.co_names, *map(describe, value.co_consts)]
        case list() | tuple():
            return [_describe(item, depth - isinstance(item, list | tuple | dict)) for item in value]
        case dict():
            return describe(list(value.items()))
        case set() | frozenset():
            return sorted(map(repr, value))
        case _ if callable(value) and not isinstance(value, type):
            return [
                _module_tree(type(value)),
                type(value).__qualname__,
                describe(getattr(value, "__dict__", None)),
            ]
    return _ADDRESS.sub("", repr(value))


def _closure_of(function: FunctionType) -> list[Any]:
    with suppress(ValueError):  # a cell is still empty
        return [cell.cell_contents for cell in function.__closure__ or ()]
    return []


def _module_tree(defined: Any) -> str | None:
    """The whole module counts, since a check may use the helpers beside it. Comments and layout do not."""
    with suppress(OSError, TypeError, SyntaxError):  # it has no file, or that is being edited
        return ast.dump(ast.parse(inspect.getsource(inspect.getmodule(defined) or defined)))
    return None
