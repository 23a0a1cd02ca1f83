"""Tells the instrumentation scopes whose telemetry looks like an agent's and yields no run."""

from __future__ import annotations

import re
from functools import lru_cache

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.dialects.values import MAX_NAME_LENGTH
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Log, Span

_MAX_SCOPES = 256
_MAX_PLAIN_NAMES = 4096
_WORK = frozenset({"run", "start", "agent", "model", "tool", "event", "content", "label"})
_AGENT_KEY = re.compile(
    r"(^|[.:_])(llm|gen_?ai(?!\.(conversation|agent)\.)|prompts?|completions?|token_?(count|usage)"
    r"|(input|output|total)_?tokens|tool[._]?(name|calls?))($|[.:_])",
    re.I,
)


class UnreadScopes:
    """Watches what is read from each scope. One that has ever given an agent or a call is not unread."""

    def __init__(self) -> None:
        self.is_read: dict[str, bool] = {}  # of the scopes that gave work, or looked as if they should
        self.plain_names: set[tuple[str, str]] = set()  # scope and name of spans that need no second look

    def note(self, item: Span | Log, records: list[Record]) -> None:
        """Take note of the records that a span or a log record gave."""
        scope = item.scope[:MAX_NAME_LENGTH]
        if scope not in self.is_read and len(self.is_read) == _MAX_SCOPES:
            return
        if any(record.kind in _WORK for record in records):
            self.is_read[scope] = True
        elif scope not in self.is_read and self._looks_like_an_agents(item, records):
            self.is_read[scope] = False
        elif isinstance(item, Span) and not registry.knows(scope) and len(item.name) < MAX_NAME_LENGTH:
            if len(self.plain_names) == _MAX_PLAIN_NAMES:
                self.plain_names.clear()
            self.plain_names.add((scope, item.name))

    def _looks_like_an_agents(self, item: Span | Log, records: list[Record]) -> bool:
        if (
            any(record.run_id for record in records)
            or item.attributes.get(semconv.OPERATION) == "create_agent"
        ):
            return False
        if records and records[-1].kind == "group":  # the calls below it may be another scope's
            return records[-1].parent_id is None and not any(self.is_read.values())
        is_known = registry.knows(item.scope) or item.scope == semconv.SCOPE
        return not is_known and _has_agent_keys(tuple(item.attributes))


def unread_message(scope: str) -> str:
    return (
        f"Telemetry from the scope {scope or '(none)'} looks like an agent's, but no agent, model call or "
        "tool call could be read from it, so it yields no run."
    )


@lru_cache(maxsize=256)
def _has_agent_keys(keys: tuple[str, ...]) -> bool:
    return any(_AGENT_KEY.search(key, 0, 200) for key in keys)
