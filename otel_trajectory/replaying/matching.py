"""Finding the recorded call that answers a live one."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from otel_trajectory.analysis.calls import arguments_of, name_of, runs_in, without_digests
from otel_trajectory.model.json_values import canonical_arguments, canonical_json, parsed
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import CallStep, ModelStep, Observation, Step, ToolStep, Trajectory
from otel_trajectory.recording.interception import ToolInvocation
from otel_trajectory.replaying.bindings import PseudonymBindings, without_kinds
from otel_trajectory.replaying.signatures import ToolSignature

_WORD = re.compile(r"\w+")
_MAX_SHOWN_LENGTH = 400


def has_arguments(wanted: dict[str, Any], given: Any, bindings: PseudonymBindings) -> bool:
    """Whether redacted arguments include these, which a person may have written in plain."""

    given = given if isinstance(given, dict) else {}
    pairs = ((value, given.get(name)) for name, value in bindings.redacted(wanted).items())
    return all(_may_be_equal(*(bindings.translated(canonical_json(each)) for each in pair)) for pair in pairs)


def _may_be_equal(one: str, other: str) -> bool:
    """Pseudonyms that were made under different keys cannot be told apart."""
    tokens = zip(PSEUDONYM.finditer(one), PSEUDONYM.finditer(other), strict=False)
    return PSEUDONYM.sub("[]", one) == PSEUDONYM.sub("[]", other) and all(
        a["digest"] == b["digest"] or a["key_id"] != b["key_id"] for a, b in tokens
    )


class _CallQueues:
    """One tool's recorded calls by their arguments, each in order of occurrence."""

    def __init__(self, calls: Iterable[CallStep], key_of: Callable[[Any], str], used: set[str]) -> None:
        self._used = used
        self._exact: dict[str, deque[tuple[str, CallStep]]] = defaultdict(deque)
        self._by_shape: dict[str, deque[tuple[str, CallStep]]] = defaultdict(deque)
        self._with_pseudonyms: deque[tuple[str, CallStep]] = deque()
        for call in calls:
            entry = (text := key_of(arguments_of(call))), call
            self._exact[without_kinds(text)].append(entry)
            if PSEUDONYM.search(text):
                self._with_pseudonyms.append(entry)
                self._by_shape[without_digests(text)].append(entry)

    def find(self, live: str, bindings: PseudonymBindings) -> CallStep | None:
        live = bindings.translated(live)
        if same := self._pruned(self._exact[without_kinds(live)]):
            return same[0][1]
        same_shape = (
            self._waiting(self._by_shape[without_digests(live)]) if bindings.has_unbound(live) else ()
        )
        return next((call for text, call in same_shape if bindings.bind(live, text)), None)

    def find_by_plain_values(self, live: str, bindings: PseudonymBindings) -> CallStep | None:
        live, waiting = bindings.translated(live), self._waiting(self._with_pseudonyms)
        return next((call for text, call in waiting if bindings.bind_plain(live, text)), None)

    def _waiting(self, queue: deque[tuple[str, CallStep]]) -> Iterable[tuple[str, CallStep]]:
        return (entry for entry in self._pruned(queue) if entry[1].id not in self._used)

    def _pruned(self, queue: deque[tuple[str, CallStep]]) -> deque[tuple[str, CallStep]]:
        while queue and queue[0][1].id in self._used:
            queue.popleft()
        return queue


class RecordedCalls:
    """Gives out each recorded call once. Not thread-safe."""

    def __init__(self, recorded: Trajectory, bindings: PseudonymBindings) -> None:
        self.bindings = bindings
        self._used: set[str] = set()
        self._numbered = [(n, s) for n, s in recorded.numbered() if isinstance(s, CallStep) and s.action]
        self._by_name: dict[str, list[CallStep]] = defaultdict(list)
        for call in chain((call for _, call in self._numbered), _answer_calls(recorded)):
            if call.status in ("ok", "failed"):
                self._by_name[name_of(call)].append(call)
        self._queues: dict[tuple[str, bool], _CallQueues] = {}

    def take(self, call: ToolInvocation, redacted: Any, signature: ToolSignature) -> CallStep | None:
        """The first unused call with these arguments: as written, or else as the function receives them."""
        bindings = self.bindings

        def as_received(arguments: Any) -> str:
            received = signature.as_received(bindings.revealed(arguments), list(call.arguments))
            return canonical_arguments(bindings.redacted(received, call.name))

        as_written, text = self._queues_of(call.name, canonical_arguments), canonical_arguments(redacted)
        found = (
            as_written.find(text, bindings)
            or self._queues_of(call.name, as_received).find(as_received(call.arguments), bindings)
            or as_written.find_by_plain_values(text, bindings)
        )
        if found is not None:
            self._used.add(found.id)
            bindings.learn(bindings.fakes.mapped_back(call.arguments), redacted)
        return found

    def was_paused(self, name: str, redacted: Any) -> bool:
        """Whether the recording has such a call that began, paused for a decision and never gave a result."""
        text = without_digests(canonical_arguments(redacted))
        paused = (s for _, s in self._numbered if s.status == "not_run" and s.span_id and name_of(s) == name)
        return any(without_digests(canonical_arguments(arguments_of(step))) == text for step in paused)

    def skip(self, steps: Iterable[Step]) -> None:
        """Mark steps as used that will not happen again, so that they answer no other calls."""
        self._used.update(step.id for step in steps)

    def describe_miss(self, name: str, redacted: Any) -> str:
        """The call, and the recorded one that is most like it."""
        live = canonical_arguments(redacted)
        missed = f"The recording has no answer for {shown_call(name, live)}."
        words = set(_WORD.findall(f"{name} {self.bindings.translated(live)}"))

        def similarity(entry: tuple[str, CallStep]) -> tuple[bool, float, bool]:
            step = entry[1]
            theirs = set(_WORD.findall(f"{name_of(step)} {canonical_arguments(arguments_of(step))}"))
            shared = len(words & theirs) / max(len(words | theirs), 1)
            return name_of(step) == name, shared, step.id not in self._used

        if not self._numbered:
            return f"{missed} It has no tool calls."
        number, step = max(self._numbered, key=similarity)
        state = {"not_run": ", which never ran", "unfinished": ", which never finished"}.get(step.status)
        state = state or (", whose answer was already given" if step.id in self._used else "")
        nearest = shown_call(name_of(step), canonical_arguments(arguments_of(step)))
        return f"{missed} The nearest recorded call is step {number}, {nearest}{state}."

    def _queues_of(self, name: str, key_of: Callable[[Any], str]) -> _CallQueues:
        key = name, key_of is canonical_arguments
        if key not in self._queues:
            self._queues[key] = _CallQueues(self._by_name[name], key_of, self._used)
        return self._queues[key]


def _answer_calls(recorded: Trajectory) -> Iterator[ToolStep]:
    """The call that gave an agent's answer is no step, though it may have run a function."""
    for run in runs_in(recorded):
        for step in run.steps:
            if isinstance(step, ModelStep) and step.answer_call:
                seen = Observation(content=parsed(run.answer))
                yield ToolStep(id=f"{step.id}.answer", action=step.answer_call, observation=seen)


def shown_call(name: str, arguments: str) -> str:
    return f"{name}({arguments[:_MAX_SHOWN_LENGTH]}{'…' * (len(arguments) > _MAX_SHOWN_LENGTH)})"
