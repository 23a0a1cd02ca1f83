"""Drop the fields of tools' arguments and results that `drop_tool_fields` names."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from otel_trajectory.errors import ConfigurationError

DROPPED = "[dropped]"
_DEEPEST = 128

# In a span's attributes and in message JSON: the ends of the keys that hold a call's data, and of those that
# name its tool. The two keys of one call share whatever comes before.
_DATA_KEY = re.compile(
    r"(.*?)(?:tool\.call\.(?:arguments|result)|(?:in|out)put\.value|tool\.parameters|entity\.(?:in|out)put"
    r"|gcp\.vertex\.agent\.tool_(?:call_args|response)|arguments|args|input|output|result|response|content)",
)
_NAME_KEYS = ("name", "tool.name", "entity.name", "toolName", "tool_name")


class ToolFields:
    """Each rule is `tool.field`, with shell wildcards and dots for nested fields. Lists add no level."""

    def __init__(self, rules: Sequence[str]) -> None:
        for rule in rules:
            if not all(rule.partition(".")):
                raise ConfigurationError(
                    f"{rule!r} in drop_tool_fields should be TOOL.FIELD, such as login.password or *.{rule}"
                )
        self._rules = _any_of(rules)
        # A tool's name may have dots of its own, so any dot may be the one that ends it.
        self._for_unnamed_tool = _any_of(
            [f"*{rule[dot.start() :]}" for rule in rules for dot in re.finditer(r"\.", rule)]
        )

    def drop(self, tool: str | None, value: Any) -> Any:
        """A call's arguments or result. If the tool is not known, every tool's rules apply."""
        return self._drop(self._rules if tool else self._for_unnamed_tool, tool or "", value, 0)

    def drop_within(self, value: Any, depth: int = 0) -> Any:
        """Telemetry in which calls may stand anywhere, in whichever convention."""
        if depth > _DEEPEST:
            return DROPPED
        if isinstance(value, str):
            parsed = _parsed(value)
            return _as_text(value, parsed, self.drop_within(parsed, depth + 1)) if parsed else value
        if isinstance(value, list | tuple):
            return type(value)(self.drop_within(item, depth + 1) for item in value)
        if not isinstance(value, Mapping):
            return value
        kept = {}
        for key, item in value.items():
            if data_key := _DATA_KEY.fullmatch(str(key)):
                item = self.drop(_tool_name(value, data_key[1]), item)
            kept[key] = self.drop_within(item, depth + 1)
        return kept

    def _drop(self, rules: re.Pattern[str], path: str, value: Any, depth: int) -> Any:
        if rules.match(path) or depth > _DEEPEST:
            return DROPPED
        if isinstance(value, Mapping):
            return {key: self._drop(rules, f"{path}.{key}", item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._drop(rules, path, item, depth + 1) for item in value]
        if isinstance(value, str) and value.startswith(("{", "[")):
            if (parsed := _parsed(value)) is not None:
                return _as_text(value, parsed, self._drop(rules, path, parsed, depth + 1))
            # JSON that was cut short, or a Python repr, cannot be taken apart, so one such field costs all.
            if any(rules.match(f"{path}.{key}") for key in re.findall(r"""["'](\w+)["']: ?""", value)):
                return DROPPED
        return value


def _any_of(rules: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, rules)), re.IGNORECASE)


def _tool_name(fields: Mapping[str, Any], prefix: str) -> str | None:
    # A bare `name` may be an agent's or a wrapper's, so it is trusted only beside arguments.
    keys = [prefix + key for key in _NAME_KEYS if key != "name" or prefix + "arguments" in fields]
    return next((fields[key] for key in keys if isinstance(fields.get(key), str)), None)


def _parsed(text: str) -> Any:
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
    return None


def _as_text(text: str, parsed: Any, changed: Any) -> str:
    return text if changed == parsed else msgspec.json.encode(changed).decode()
