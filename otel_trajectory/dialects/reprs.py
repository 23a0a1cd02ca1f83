"""Some emitters record `repr(obj)` where they cannot make JSON. It is parsed here, and never evaluated."""

from __future__ import annotations

import ast
from typing import Any

_LONGEST = 500_000


def from_repr(source: object) -> Any:
    """The plain value of a literal or a constructor call, which becomes its keywords. Otherwise `None`."""
    if not isinstance(source, str) or len(source) > _LONGEST:
        return None
    try:
        return _value(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return -value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(keywords=keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords if keyword.arg}
    return None
