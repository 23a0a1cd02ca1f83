"""The redaction policy: which fields are content, and which fields of tools are dropped."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from otel_trajectory import semconv
from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.record import (
    Event,
    Failure,
    Message,
    Prompt,
    Record,
    Stop,
    Tokens,
    ToolCall,
    ToolDefinition,
)
from otel_trajectory.model.span import Attributes

if TYPE_CHECKING:
    from otel_trajectory.redaction.values import Cleaner

NO_CONTENT = ("no_content", "Content was not kept, because keep_content is off.")

_SHAPE: dict[type[Struct], str] = {
    Record: (
        "kind trace_id span_id parent_id start end links served source position run_id attempt_id subrun_id "
        "parent_subrun_id called_from handoff replay_of started_by_run name conversation_id failure gaps "
        "budget max_turns ending model requested_model provider response_id prompt reply finish_reason "
        "tokens cost_usd estimated_cost_usd call status silent as_of max_age event"
    ),
    Prompt: "tools messages id extends kept",
    Message: "role calls call_id name failed denied",
    ToolCall: "name id irreversible purpose",
    ToolDefinition: "name irreversible",
    Tokens: " ".join(Tokens.__struct_fields__),
    Failure: "type",
    Stop: "reason cause declared",
    Event: "kind allowed decision call_id",
}
_SHAPE_FIELDS = {part: names.split() for part, names in _SHAPE.items()}

_SHAPE_ATTRIBUTE = re.compile(
    r"(?:.*[._])?(?:id|kind|type|role|model|provider|version|method|route|status_code|finish_reasons?)"
    r"|(?:.*\.)?(?:agent|tool|function|operation|provider|event|evaluation|entity|service)\.name"
    r"|llm\.model_name|(?:gen_ai|llm|db|rpc)\.system|server\.address|gen_ai\.evaluation\.score\.label"
    r"|trajectory\.(?:attribute\..*|termination\.(?:reason|source|cause|provisional)|event\.decision"
    rf"|data\.as_of)|{semconv.REPLAY_OF}|{semconv.STARTED_BY_RUN}|ai\.(?:operationId|toolCall\.name)"
)
_CONTENT_ATTRIBUTE = re.compile(r"(?:.*\.)?(?:arguments|args|result|value|content|input|output)")

DROPPED = "[dropped]"
_MAX_DEPTH = 128

# In a span's attributes and in message JSON: the ends of the keys that hold a call's data, and of those that
# name its tool. The two keys of one call share whatever comes before.
_DATA_KEY = re.compile(
    r"(.*?)(?:tool\.call\.(?:arguments|result)|(?:in|out)put\.value|tool\.parameters|entity\.(?:in|out)put"
    r"|gcp\.vertex\.agent\.tool_(?:call_args|response)|arguments|args|input|output|result|response|content)",
)
_NAME_KEYS = ("name", "tool.name", "entity.name", "toolName", "tool_name")


def record_shape(record: Record) -> Record:
    shape: Record = _part_shape(record)
    if record.kind != "event":  # a run's attributes say whose it is, which totals and erasure need
        shape.attributes = record.attributes
    if record.kind == "label":
        shape.result = record.result
    if shape != record and NO_CONTENT not in shape.gaps:
        shape.gaps += (NO_CONTENT,)
    return shape


def _part_shape(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_part_shape, value))
    if not isinstance(value, Struct):
        return value
    part = type(value)
    return part(**{name: _part_shape(getattr(value, name)) for name in _SHAPE_FIELDS[part]})


def attributes_shape(attributes: Attributes) -> dict[str, Any]:
    """Names, ids and measurements."""
    return {key: value for key, value in attributes.items() if _is_shape(key, value)}


def _is_shape(key: str, value: Any) -> bool:
    if isinstance(value, int | float):
        return key == semconv.EVALUATION_SCORE or not _CONTENT_ATTRIBUTE.fullmatch(key)
    return not isinstance(value, Mapping) and _SHAPE_ATTRIBUTE.fullmatch(key) is not None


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
        if depth > _MAX_DEPTH:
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
        if rules.match(path) or depth > _MAX_DEPTH:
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


class RedactionPolicy(Struct, frozen=True):
    content: Cleaner
    identifiers: Cleaner
    """For what holds a run together. It has the built-in rules alone, which never fail or guess."""
    run_id: Callable[[str], str]
    tool_fields: ToolFields | None
    keep_content: bool
