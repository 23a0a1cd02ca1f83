"""The model calls of one replay, whether they come through `model_call` or over HTTP."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.folding.steps.inputs import turn_of
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import Message
from otel_trajectory.model.trajectory import ModelInput, Turn
from otel_trajectory.recording.interception import ModelInvocation
from otel_trajectory.recording.tool_spec import definition_of
from otel_trajectory.recording.values import plain
from otel_trajectory.replaying.bindings import PseudonymBindings
from otel_trajectory.replaying.fake_values import map_leaves
from otel_trajectory.replaying.models.exchanges import Exchange, Reply, input_of
from otel_trajectory.replaying.models.replies import RecordedReplies
from otel_trajectory.replaying.models.staleness import differences
from otel_trajectory.replaying.safety import ReplayStale

_HOW_TO_UPDATE = "If the change is meant, record the replies anew with `otel-trajectory replay --update`."


@dataclass
class OpenCall:
    """A call in progress. Its `model_call` block and its HTTP request are one call, whichever is outside."""

    live: Exchange
    recorded: Reply | None
    began_over_http: bool
    http_reply: Reply | None = None
    has_ended: bool = False


_open_call: ContextVar[OpenCall | None] = ContextVar("model call", default=None)


def open_call() -> OpenCall | None:
    call = _open_call.get()
    return None if call is None or call.has_ended else call


class _ReadMessages(NamedTuple):
    """A call's messages: as given, and then as its leading system messages and the turns after them."""

    given: list[Any]
    leading: tuple[Message, ...]
    turns: list[Turn]


class ModelCalls:
    """Decides which calls get a recorded reply, and keeps the live ones if asked to. Not thread-safe."""

    def __init__(
        self, recorded: list[Exchange] | None, bindings: PseudonymBindings, *, is_fork: bool, keeps: bool
    ) -> None:
        self.replies = RecordedReplies(recorded or [], bindings)
        self._forbids_live = recorded is not None and not is_fork
        self.count = 0
        self._kept: list[Exchange] | None = [] if keeps else None
        self._bindings = bindings
        self._last_read = _ReadMessages([], (), [])
        self._last_setup = "", ModelInput()  # most calls have the system prompt and tools of the one before

    @property
    def needs_messages(self) -> bool:
        """Reading them takes longer at every call, and a call that is only passed on needs none."""
        return bool(self.replies) or self._kept is not None

    @property
    def must_be_recorded(self) -> bool:
        """Whether the next call may not go live."""
        return self._forbids_live or bool(self.replies)

    def exchange_of(self, call: ModelInvocation) -> Exchange:
        """A `model_call`'s input. Of messages that carry on from the last call's, only the new are read."""
        given: Any = call.messages if self.needs_messages else None
        last = self._last_read  # read once, since threads do this outside the lock
        if not (last.turns and type(given) is list and given[: len(last.given)] == last.given):
            last = _ReadMessages([], (), [])
        new = plain(given[len(last.given) :] if last.given else given)
        messages = read_messages(new)
        leading = last.leading if last.given else tuple(takewhile(lambda m: m.role == "system", messages))
        setup = leading, call.system_prompt, [definition_of(tool) for tool in call.tools]
        key, (last_key, shared) = to_json(setup), self._last_setup
        if key != last_key:
            self._last_setup = key, (shared := input_of(prompt_of(*setup), {}))
        sent = ModelInput(
            system_prompt=shared.system_prompt, tools=shared.tools, parameters=plain(call.parameters or {})
        )
        sent.messages = [*last.turns, *map(turn_of, messages[0 if last.given else len(leading) :])]
        if type(new) is list:
            self._last_read = _ReadMessages([*last.given, *new], leading, sent.messages)
        return Exchange(str(call.model), sent)

    def begin(self, live: Exchange, *, over_http: bool) -> OpenCall:
        """Raises `ReplayStale` if the call may not go live and no recorded reply answers its input."""
        self.count += 1
        # Most inputs are the next recorded one as they stand, which spares redacting them.
        reply = None if self._kept is not None else self.replies.take_next(live)
        if reply is None and self.needs_messages:
            live = Exchange(live.model, self.replies.redacted_input(live.input), live.is_whole)
        _open_call.set(call := OpenCall(live, reply or self._reply_to(live), over_http))
        return call

    def end(self, call: OpenCall, reply: Reply) -> None:
        call.has_ended = True
        if self._kept is None:
            return
        last = self._kept[-1] if self._kept else None
        if last and last.reply.error and call.began_over_http and not any(differences(last, call.live)):
            self._kept.pop()  # the client tried again by itself
        call.live.reply = self.replies.redacted_reply(reply)
        self._kept.append(call.live)

    def exchanges(self) -> list[Exchange]:
        """The kept calls. A reply has the recording's pseudonyms where the replay came to know them."""

        def translated(leaf: Any) -> Any:
            return self._bindings.translated(leaf) if isinstance(leaf, str) else leaf

        replies = (map_leaves(each.reply.model_dump(), translated) for each in self._kept or ())
        return [replace(each, reply=Reply(**next(replies))) for each in self._kept or ()]

    def _reply_to(self, live: Exchange) -> Reply | None:
        replies = self.replies
        if not replies:
            if self._forbids_live:
                raise ReplayStale(
                    f"The recording has no more replies, and the agent called {live.model} again.\n"
                    f"{_HOW_TO_UPDATE}"
                )
            return None
        if (recorded := replies.same_as(live)) is None:
            recorded = replies.nearest(live)
            if self._forbids_live:  # a fork keeps to the recorded path whatever its prompt has become
                changes = "".join(f"\n  {change}" for change in differences(recorded, live))
                raise ReplayStale(
                    f"The recorded reply of {recorded.name} is stale, as the model's input has changed:"
                    f"{changes}\n{_HOW_TO_UPDATE}"
                )
        return replies.take(recorded)
