"""The exit code of a command, as shell tools report it in their results."""

from __future__ import annotations

import re
from typing import Any

from otel_trajectory.dialects.values import first

_KEYS = frozenset({"exit_code", "exitCode", "returncode", "return_code", "exit_status"})
_EDGE_LENGTH = 200
# Only a tool's own header or footer counts. The command's output may mention other exit codes.
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n)*"
    r"\W{0,2}(?:(?:process|command) (?:exited|finished|failed) with (?:exit )?(?:code|status)"
    r"|(?:error: )?exit[ _]?(?:code|status)|return[ _]?code)[:=> ]+(-?\d{1,10})\b",
    re.I,
)
_FOOTER = re.compile(
    r"(?:^\[?Exit [Cc]ode:?|^<(?:shellId: \S+ completed|exited) with exit code"
    r"|^\[Command finished with exit code)"
    r" (-?\d{1,10})(?:\.0)?[>\]]?(?:\n(?:Signal: |Background PIDs: |Process Group PGID: |</).*)*\s*\Z",
    re.M,
)


def exit_code_in(result: Any) -> int | None:
    """The exit code that a tool's result states, if it is a command's."""
    if type(result) is str:
        footer = result[-_EDGE_LENGTH:]
        found = _HEADER.match(result, 0, _EDGE_LENGTH) or ("xit " in footer and _FOOTER.search(footer))
        return int(found[1]) if found else None
    if type(result) is not dict:
        return None
    for holder in (result, result.get("metadata")):
        if type(holder) is dict and not _KEYS.isdisjoint(holder):
            return exit_code(first(holder, *sorted(_KEYS)))
    output = result.get("output")
    return exit_code_in(output) if type(output) is str else None


def exit_code(value: object) -> int | None:
    """A stated exit code, which some backends keep as text or as a fraction."""
    found = re.fullmatch(r"(-?\d{1,10})(\.0+)?", str(value)) if type(value) in (int, float, str) else None
    return int(found[1]) if found else None
