"""Finding the recorded call that answers a live one."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from otel_trajectory.analysis.calls import arguments_of, name_of, without_digests
from otel_trajectory.model.json_values import canonical_arguments, leaves
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import CallStep, Step, Trajectory
from otel_trajectory.recording.interception import ToolInvocation
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.replaying.signatures import ToolSignature

_WORD = re.compile(r"\w+")
_MAX_SHOWN_LENGTH = 400


class PseudonymBindings:
    """Pairs live pseudonyms with recorded ones.

    Under the recording's key, equal values have equal pseudonyms. Under another key, a recorded pseudonym is
    bound to the first live one that stands in its place, and from then on matches no other.
    """

    def __init__(self, key_id: str) -> None:
        self._live_key = key_id
        self._recorded_for: dict[str, str] = {}
        self._taken: set[str] = set()
        self._values: dict[str, str] = {}

    def translated(self, live: str) -> str:
        """Redacted live text, with the recorded pseudonyms for those that are bound."""
        return PSEUDONYM.sub(lambda token: self._recorded_for.get(token[0], token[0]), live)

    def has_unbound(self, live: str) -> bool:
        """Whether translated text has a pseudonym that may yet be bound."""
        return any(token["key_id"] == self._live_key for token in PSEUDONYM.finditer(live))

    def bind(self, live: str, recorded: str) -> bool:
        """Pair the pseudonyms of two texts that differ only in those, unless a binding forbids it."""
        new: dict[str, str] = {}
        for ours, theirs in zip(PSEUDONYM.finditer(live), PSEUDONYM.finditer(recorded), strict=False):
            if ours[0] == theirs[0]:
                continue
            is_free = ours["key_id"] == self._live_key != theirs["key_id"] and theirs[0] not in self._taken
            if not is_free or new.setdefault(ours[0], theirs[0]) != theirs[0]:
                return False
        if len(set(new.values())) < len(new):
            return False
        self._recorded_for |= new
        self._taken.update(new.values())
        return True

    def learn(self, raw: Any, redacted: Any) -> None:
        """Note the arguments that were redacted whole, to put them back where results repeat them."""
        if raw != redacted:
            raws, tokens = list(leaves(raw)), list(leaves(redacted))
            for (_, value), (_, token) in zip(raws, tokens, strict=True) if len(raws) == len(tokens) else ():
                if isinstance(value, str) and isinstance(token, str) and PSEUDONYM.fullmatch(token):
                    self._values.setdefault(self.translated(token), value)

    def revealed(self, value: Any) -> Any:
        """A copy of a recorded value, with the live values that the agent has shown it knows."""
        if isinstance(value, dict):
            return {self.revealed(key): self.revealed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.revealed(item) for item in value]
        return PSEUDONYM.sub(self._value_of, value) if self._values and isinstance(value, str) else value

    def _value_of(self, token: re.Match[str]) -> str:
        return self._values.get(token[0], token[0])


class _CallQueues:
    """One tool's recorded calls by their arguments, each in order of occurrence."""

    def __init__(self, calls: Iterable[CallStep], key_of: Callable[[Any], str], used: set[str]) -> None:
        self._used = used
        self._exact: dict[str, deque[tuple[str, CallStep]]] = defaultdict(deque)
        self._by_shape: dict[str, deque[tuple[str, CallStep]]] = defaultdict(deque)
        for call in calls:
            text = key_of(arguments_of(call))
            self._exact[text].append((text, call))
            self._by_shape[without_digests(text)].append((text, call))

    def find(self, live: str, bindings: PseudonymBindings) -> CallStep | None:
        live = bindings.translated(live)
        for _, call in self._waiting(self._exact[live]):
            return call
        same_shape = (
            self._waiting(self._by_shape[without_digests(live)]) if bindings.has_unbound(live) else ()
        )
        return next((call for text, call in same_shape if bindings.bind(live, text)), None)

    def _waiting(self, queue: deque[tuple[str, CallStep]]) -> Iterable[tuple[str, CallStep]]:
        while queue and queue[0][1].id in self._used:
            queue.popleft()
        return (entry for entry in queue if entry[1].id not in self._used)


class RecordedCalls:
    """Gives out each recorded call once. Not thread-safe."""

    def __init__(self, recorded: Trajectory, redactor: Redactor) -> None:
        self.bindings = PseudonymBindings(redactor.key_id)
        self._redactor = redactor
        self._used: set[str] = set()
        self._numbered = [(n, s) for n, s in recorded.numbered() if isinstance(s, CallStep) and s.action]
        self._by_name: dict[str, list[CallStep]] = defaultdict(list)
        for _, call in self._numbered:
            if call.status in ("ok", "failed"):
                self._by_name[name_of(call)].append(call)
        self._queues: dict[tuple[str, bool], _CallQueues] = {}

    def take(self, call: ToolInvocation, signature: ToolSignature) -> CallStep | None:
        """The first unused call with these arguments: as written, or else as the function receives them."""

        def as_received(arguments: Any) -> str:
            received = signature.as_received(arguments, list(call.arguments))
            return canonical_arguments(self._redactor.arguments(call.name, received))

        redacted = self._redactor.arguments(call.name, call.arguments)
        found = self._queues_of(call.name, canonical_arguments).find(
            canonical_arguments(redacted), self.bindings
        ) or self._queues_of(call.name, as_received).find(as_received(call.arguments), self.bindings)
        if found is not None:
            self._used.add(found.id)
            self.bindings.learn(call.arguments, redacted)
        return found

    def skip(self, steps: Iterable[Step]) -> None:
        """Mark steps as used that will not happen again, so that they answer no other calls."""
        self._used.update(step.id for step in steps)

    def describe_miss(self, call: ToolInvocation) -> str:
        """The call, redacted, and the recorded one that is most like it."""
        live = canonical_arguments(self._redactor.arguments(call.name, call.arguments))
        missed = f"The recording has no answer for {_shown(call.name, live)}."
        words = set(_WORD.findall(f"{call.name} {self.bindings.translated(live)}"))

        def similarity(entry: tuple[str, CallStep]) -> tuple[bool, float, bool]:
            step = entry[1]
            theirs = set(_WORD.findall(f"{name_of(step)} {canonical_arguments(arguments_of(step))}"))
            shared = len(words & theirs) / max(len(words | theirs), 1)
            return name_of(step) == call.name, shared, step.id not in self._used

        if not self._numbered:
            return f"{missed} It has no tool calls."
        number, step = max(self._numbered, key=similarity)
        state = {"not_run": ", which never ran", "unfinished": ", which never finished"}.get(step.status)
        state = state or (", whose answer was already given" if step.id in self._used else "")
        nearest = _shown(name_of(step), canonical_arguments(arguments_of(step)))
        return f"{missed} The nearest recorded call is step {number}, {nearest}{state}."

    def _queues_of(self, name: str, key_of: Callable[[Any], str]) -> _CallQueues:
        key = name, key_of is canonical_arguments
        if key not in self._queues:
            self._queues[key] = _CallQueues(self._by_name[name], key_of, self._used)
        return self._queues[key]


def _shown(name: str, arguments: str) -> str:
    return f"{name}({arguments[:_MAX_SHOWN_LENGTH]}{'…' * (len(arguments) > _MAX_SHOWN_LENGTH)})"
