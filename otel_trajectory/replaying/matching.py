"""Finding the recorded call that answers a live one."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from otel_trajectory.analysis.calls import arguments_of, canonical_arguments, name_of, without_digests
from otel_trajectory.model.trajectory import CallStep, Step, Trajectory
from otel_trajectory.recording.interception import ToolInvocation
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.replaying.bindings import Bindings
from otel_trajectory.replaying.restoring import Signature

_WORD = re.compile(r"\w+")
_LONGEST_SHOWN = 400


class _Queues:
    """One tool's recorded calls by their arguments, each in order of occurrence."""

    def __init__(self, calls: Iterable[CallStep], spell: Callable[[Any], str], used: set[str]) -> None:
        self._used = used
        self._exact: dict[str, deque[tuple[str, CallStep]]] = defaultdict(deque)
        self._alike: dict[str, deque[tuple[str, CallStep]]] = defaultdict(deque)
        for call in calls:
            text = spell(arguments_of(call))
            self._exact[text].append((text, call))
            self._alike[without_digests(text)].append((text, call))

    def find(self, live: str, bindings: Bindings) -> CallStep | None:
        live = bindings.translated(live)
        for _, call in self._waiting(self._exact[live]):
            return call
        alike = self._waiting(self._alike[without_digests(live)]) if bindings.is_open(live) else ()
        return next((call for text, call in alike if bindings.bind(live, text)), None)

    def _waiting(self, queue: deque[tuple[str, CallStep]]) -> Iterable[tuple[str, CallStep]]:
        while queue and queue[0][1].id in self._used:
            queue.popleft()
        return (entry for entry in queue if entry[1].id not in self._used)


class RecordedCalls:
    """Gives out each recorded call once. Not thread-safe."""

    def __init__(self, recorded: Trajectory, redactor: Redactor) -> None:
        self.bindings = Bindings(redactor.key_id)
        self._redactor = redactor
        self._used: set[str] = set()
        self._numbered = [(n, s) for n, s in recorded.numbered() if isinstance(s, CallStep) and s.action]
        self._by_name: dict[str, list[CallStep]] = defaultdict(list)
        for _, call in self._numbered:
            if call.status in ("ok", "failed"):
                self._by_name[name_of(call)].append(call)
        self._queues: dict[tuple[str, bool], _Queues] = {}

    def take(self, call: ToolInvocation, signature: Signature) -> CallStep | None:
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
        """These will not happen again, so they answer no other calls."""
        self._used.update(step.id for step in steps)

    def describe_miss(self, call: ToolInvocation) -> str:
        """The call, redacted, and the recorded one that is most like it."""
        live = canonical_arguments(self._redactor.arguments(call.name, call.arguments))
        missed = f"The recording has no answer for {_shown(call.name, live)}."
        words = set(_WORD.findall(f"{call.name} {self.bindings.translated(live)}"))

        def likeness(entry: tuple[str, CallStep]) -> tuple[bool, float, bool]:
            step = entry[1]
            theirs = set(_WORD.findall(f"{name_of(step)} {canonical_arguments(arguments_of(step))}"))
            shared = len(words & theirs) / max(len(words | theirs), 1)
            return name_of(step) == call.name, shared, step.id not in self._used

        if not self._numbered:
            return f"{missed} It has no tool calls."
        number, step = max(self._numbered, key=likeness)
        state = {"not_run": ", which never ran", "unfinished": ", which never finished"}.get(step.status)
        state = state or (", whose answer was already given" if step.id in self._used else "")
        nearest = _shown(name_of(step), canonical_arguments(arguments_of(step)))
        return f"{missed} The nearest recorded call is step {number}, {nearest}{state}."

    def _queues_of(self, name: str, spell: Callable[[Any], str]) -> _Queues:
        key = name, spell is canonical_arguments
        if key not in self._queues:
            self._queues[key] = _Queues(self._by_name[name], spell, self._used)
        return self._queues[key]


def _shown(name: str, arguments: str) -> str:
    return f"{name}({arguments[:_LONGEST_SHOWN]}{'…' * (len(arguments) > _LONGEST_SHOWN)})"
