"""The settings that drop content instead of replacing it: `drop_tool_fields` and `keep_content`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.json_values import parsed, to_json

NO_CONTENT = ("no_content", "Content was not kept, because keep_content is off.")
DROPPED = "[dropped]"
MAX_DEPTH = 128

# In a span's attributes and in message JSON: the ends of the keys that hold a call's data, and of those that
# name its tool. The two keys of one call share whatever comes before.
_DATA_KEY = re.compile(
    r"(.*?)(?:tool\.call\.(?:arguments|result)|(?:in|out)put\.value|tool\.parameters|entity\.(?:in|out)put"
    r"|gcp\.vertex\.agent\.tool_(?:call_args|response)|arguments|args|input|output|result|response|content)",
)
_NAME_KEYS = ("name", "tool.name", "entity.name", "toolName", "tool_name")


class ToolFieldFilter:
    """Applies `drop_tool_fields`. A rule is `tool.field`, with shell wildcards; lists add no level."""

    def __init__(self, rules: Sequence[str]) -> None:
        for rule in rules:
            if not all(rule.partition(".")):
                raise ConfigurationError(
                    f"{rule!r} in drop_tool_fields should be TOOL.FIELD, such as login.password or *.{rule}"
                )
        self._rules = wildcard_pattern(rules)
        # A tool's name may have dots of its own, so any dot may be the one that ends it.
        self._for_unnamed_tool = wildcard_pattern(
            [f"*{rule[dot.start() :]}" for rule in rules for dot in re.finditer(r"\.", rule)]
        )

    def drop(self, tool: str | None, value: Any) -> Any:
        """Drop fields from a call's arguments or result. If the tool is unknown, all tools' rules apply."""
        return self._drop(self._rules if tool else self._for_unnamed_tool, tool or "", value, 0)

    def drop_within(self, value: Any, depth: int = 0) -> Any:
        """Drop fields from every call found in span attributes or message JSON, in any convention."""
        if depth > MAX_DEPTH:
            return DROPPED
        if isinstance(value, str):
            decoded = parsed(value)
            is_json = decoded and decoded is not value
            return _reencoded(value, decoded, self.drop_within(decoded, depth + 1)) if is_json else value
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
        if rules.match(path) or depth > MAX_DEPTH:
            return DROPPED
        if isinstance(value, Mapping):
            return {key: self._drop(rules, f"{path}.{key}", item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._drop(rules, path, item, depth + 1) for item in value]
        if isinstance(value, str) and value.startswith(("{", "[")):
            if (decoded := parsed(value)) is not value:
                return _reencoded(value, decoded, self._drop(rules, path, decoded, depth + 1))
            # JSON that was cut short, or a Python repr, cannot be taken apart, so it is dropped whole.
            if any(rules.match(f"{path}.{key}") for key in re.findall(r"""["'](\w+)["']: ?""", value)):
                return DROPPED
        return value


def wildcard_pattern(wildcards: Sequence[str]) -> re.Pattern[str]:
    """A pattern that matches any of the shell wildcards, in any case."""
    return re.compile("|".join(map(fnmatch.translate, wildcards)) or "(?!)", re.IGNORECASE)


def _tool_name(fields: Mapping[str, Any], prefix: str) -> str | None:
    # A bare `name` may be an agent's or a wrapper's, so it is trusted only beside arguments.
    keys = [prefix + key for key in _NAME_KEYS if key != "name" or prefix + "arguments" in fields]
    return next((fields[key] for key in keys if isinstance(fields.get(key), str)), None)


def _reencoded(text: str, decoded: Any, changed: Any) -> str:
    return text if changed == decoded else to_json(changed)
