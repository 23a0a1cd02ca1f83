"""How a stored value is laid out for reading: on one line, as nested rows, or as a program's output."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from otel_trajectory.model.json_values import parsed, to_json, to_text

_MAX_DEPTH = 8
_PROGRAM_OUTPUT = re.compile(
    r"""^(?:[\w.-]+@[\w.-]+:\S*[#$]|\$|>>>)[ ]  # a prompt
    | ^(?:Traceback[ ]\(|diff[ ]--git[ ]|@@[ ])
    | [^\s|*.-](?:[ ]{3,}|\t)[^\s|]            # columns
    | \\x1b\[ | [\x1b│├└]""",
    re.VERBOSE | re.MULTILINE,
)


def is_program_output(text: str) -> bool:
    """Whether the text needs a fixed-width font to keep its shape."""
    return "\n" in text and "```" not in text and bool(_PROGRAM_OUTPUT.search(text))


def rows_of(value: Any, depth: int, columns: int) -> list[tuple[str | None, Any]]:
    """An object's names and values, or an array's items. Empty for what reads well as one line of JSON."""
    if not isinstance(value, dict | list) or depth > _MAX_DEPTH:
        return []
    if len(value) <= columns and len(line := to_json(value, indent=0)) <= columns and "\\n" not in line:
        return []
    if isinstance(value, dict):
        return [(str(name), item) for name, item in value.items()]
    return [(None, item) for item in value]


def readable_text(value: Any, columns: int) -> str:
    """Text as it is. An object or array, or the JSON text of one, is indented if it is long or has lines."""
    if rows := rows_of(parsed(value), 0, columns):
        return "\n".join(_lines(rows, 1, columns))
    return to_text(value, indent=0) or '""'


def _lines(rows: list[tuple[str | None, Any]], depth: int, columns: int) -> Iterator[str]:
    for name, item in rows:
        inner = rows_of(item, depth, max(columns - 2 * depth - len(name or ""), 0) - 2)
        lines = list(_lines(inner, depth + 1, columns)) or (to_text(item, indent=0) or '""').split("\n")
        if name is not None and (inner or len(lines) > 1):
            yield f"{name}:"
        else:
            yield ("- " if name is None else f"{name}: ") + lines.pop(0)
        yield from (f"  {line}" for line in lines)
