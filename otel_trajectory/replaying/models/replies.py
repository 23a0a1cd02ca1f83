"""Gives each live model call the recorded reply to the same input."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import ModelInput, Step, Tool, Turn
from otel_trajectory.replaying.bindings import PseudonymBindings
from otel_trajectory.replaying.fake_values import map_leaves
from otel_trajectory.replaying.models.exchanges import Exchange, Reply
from otel_trajectory.replaying.models.staleness import differences, result_value

_MAX_COMPARED = 50  # when looking for the nearest


class RecordedReplies:
    """Gives out each reply once. Sub-runs may run in parallel, so the order may differ. Not thread-safe."""

    def __init__(self, exchanges: list[Exchange], bindings: PseudonymBindings) -> None:
        # A plain dict finds its first item slowly once many before it have been deleted.
        self._waiting = OrderedDict((each.step_id or id(each), each) for each in exchanges)
        self._bindings = bindings
        self._redacted: dict[str, Any] = {}
        # Most calls repeat the messages of the one before.
        self._last_messages: tuple[list[Turn], list[Turn]] = [], []  # as sent, and as redacted
        self._last_tools: tuple[list[Tool], list[Tool]] = [], []
        self._matched: tuple[list[Turn], list[Turn]] = [], []  # as recorded, and live

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def skip(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._waiting.pop(step.id, None)

    def take_next(self, unredacted: Exchange) -> Reply | None:
        """The next reply, if that answers this input and no input has yet needed redacting."""
        first = None if self._redacted else next(iter(self._waiting.values()), None)
        return self.take(first) if first and self._is_same(first, unredacted) else None

    def same_as(self, live: Exchange) -> Exchange | None:
        return next((each for each in self._waiting.values() if self._is_same(each, live)), None)

    def nearest(self, live: Exchange) -> Exchange:
        """The first of those that differ least. There must be one left."""
        first = islice(self._waiting.values(), _MAX_COMPARED)
        return min(first, key=lambda each: len(list(differences(each, live))))

    def take(self, recorded: Exchange) -> Reply:
        del self._waiting[recorded.step_id or id(recorded)]
        reply = recorded.reply
        said = [reply.message, reply.reasoning, reply.error and reply.error.message]
        if PSEUDONYM.search(to_json([said, [call.arguments for call in reply.tool_calls]])):
            return Reply.model_validate(self._bindings.revealed(reply.model_dump()))
        return reply

    def redacted_input(self, sent: ModelInput) -> ModelInput:
        """A live input as a recording would hold it, without the ids and digests that vary."""
        before, redacted = self._last_messages
        redacted = redacted if sent.messages[: len(before)] == before else []
        redacted = [*redacted, *map(self._redacted_turn, sent.messages[len(redacted) :])]
        self._last_messages = sent.messages, redacted
        if sent.tools != self._last_tools[0]:
            self._last_tools = sent.tools, [Tool(**self._redacted_value(vars(tool))) for tool in sent.tools]
        return ModelInput.model_construct(
            system_prompt=self._redacted_value(sent.system_prompt),
            messages=redacted,
            tools=self._last_tools[1],
            parameters=self._redacted_value(sent.parameters),
        )

    def redacted_reply(self, reply: Reply) -> Reply:
        fields = reply.model_dump(
            exclude={"usage": True, "tool_calls": {"__all__": {"call_id", "arguments"}}}
        )
        redacted = Reply(**self._bindings.redacted(fields), usage=reply.usage)
        for call, source in zip(redacted.tool_calls, reply.tool_calls, strict=True):
            call.arguments = self._bindings.redacted(source.arguments, source.name)
        return redacted

    def _is_same(self, recorded: Exchange, live: Exchange) -> bool:
        """If both carry on from the last pair that matched, their new messages are enough to compare."""
        rests = [_beyond(each, known) for each, known in zip((recorded, live), self._matched, strict=True)]
        are_rests_same = rests[0] and rests[1] and not any(differences(rests[0], rests[1]))
        if not are_rests_same and any(differences(recorded, live)):
            return False
        if recorded.input.messages and live.input.messages:
            self._matched = recorded.input.messages, live.input.messages
        return True

    def _redacted_turn(self, turn: Turn) -> Turn:
        calls = [call.model_copy(update={"arguments": None, "call_id": None}) for call in turn.tool_calls]
        content = result_value(turn.content) if turn.role == "tool" else turn.content
        return Turn(role=turn.role, content=self._redacted_value(content), tool_calls=calls)

    def _redacted_value(self, value: Any) -> Any:
        if (key := to_json(value)) not in self._redacted:
            self._redacted[key] = map_leaves(self._bindings.redacted(value), _without_digests)
        return self._redacted[key]


def _beyond(exchange: Exchange, known: list[Turn]) -> Exchange | None:
    """The call with only the messages that it adds to `known`, if it has all of those and more."""
    messages = exchange.input.messages
    if not 0 < len(known) < len(messages) or messages[: len(known)] != known:
        return None
    return replace(exchange, input=exchange.input.model_copy(update={"messages": messages[len(known) :]}))


def _without_digests(leaf: Any) -> Any:
    """Still a pseudonym, but the same under every key, so that an update does not rewrite its line."""
    return PSEUDONYM.sub(r"[\g<kind>:0000:000000000000]", leaf) if isinstance(leaf, str) else leaf
