"""Short names for a run's system prompt and for its list of tools, which change when those do."""

from __future__ import annotations

import hashlib
import re

from otel_trajectory.model.json_values import canonical_json
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import Goal

# What a template is filled with for each run. Other numbers stay, since a changed limit is a changed prompt.
_FILLED_IN = re.compile(
    rf"""{PSEUDONYM.pattern}
    | \b[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\b
    | \b\d{{4}}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)?
    """,
    re.VERBOSE | re.ASCII,
)


def prompt_fingerprint(goal: Goal) -> str | None:
    """The same for prompts that differ only in ISO dates and times, UUIDs and redacted values."""
    if not goal.system_prompt:
        return goal.fingerprints.get("prompt")
    return _fingerprint(_FILLED_IN.sub("#", goal.system_prompt.strip()))


def tools_fingerprint(goal: Goal) -> str | None:
    """Of the tools' names, descriptions and parameters, in any order."""
    if "tools" in goal.fingerprints:
        return goal.fingerprints["tools"]
    tools = sorted(canonical_json([tool.name, tool.description, tool.parameters]) for tool in goal.tools)
    return _fingerprint("\n".join(tools)) if tools else None


def _fingerprint(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()
