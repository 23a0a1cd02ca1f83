"""The tool calls of one replay: what answers each, by the policy of its tool."""

from __future__ import annotations

from collections.abc import Callable

from otel_trajectory.model.trajectory import Action, Trajectory
from otel_trajectory.recording.interception import ToolInvocation
from otel_trajectory.replaying.answers import ToolAnswer, given_answer, recorded_answer
from otel_trajectory.replaying.bindings import PseudonymBindings
from otel_trajectory.replaying.matching import RecordedCalls, has_arguments
from otel_trajectory.replaying.nested_steps import NestedSteps
from otel_trajectory.replaying.policy import ReplayOptions, ToolPolicies
from otel_trajectory.replaying.safety import CallNotRecorded, NotRecorded
from otel_trajectory.replaying.signatures import ToolSignature


class ToolCalls:
    """Not thread-safe."""

    def __init__(self, recorded: Trajectory, options: ReplayOptions, bindings: PseudonymBindings) -> None:
        self.policies = ToolPolicies(recorded, options)
        self.nested_steps = NestedSteps(recorded)
        self.made: list[Action] = []
        """Each call so far, with its arguments as the recording would hold them."""
        self.answered: set[str] = set()
        """The ids of the recorded steps whose outcomes were given."""
        self.seen: set[str] = set()
        self.misses: list[str] = []
        self._options, self._bindings = options, bindings
        self._recorded = RecordedCalls(recorded, bindings)
        self._signatures: dict[tuple[str, int], ToolSignature] = {}

    def answer(self, call: ToolInvocation, can_pause: bool) -> ToolAnswer | Callable[[], ToolAnswer] | None:
        """The answer, a function that will make it, or `None` if the tool is to run.

        An override comes first, then a stub, then the recording. Raises `CallNotRecorded`.
        """
        name, bindings, signature = call.name, self._bindings, self._signature_of(call)
        policy, arguments = self.policies.of(name, call.irreversible), bindings.redacted(call.arguments, name)
        self.seen.add(name)
        self.made.append(Action(name=name, arguments=arguments))
        step = self._recorded.take(call, arguments, signature)
        stubs = (
            s
            for s in self._options.stubs
            if s.tool == name and has_arguments(s.arguments, arguments, bindings)
        )
        is_overridden = step is not None and step.id in self._options.overrides
        if (stub := next(stubs, None)) is None and policy.always_runs and not is_overridden:
            self.misses += [name] * (step is None)
            return None
        if step is not None:
            self._recorded.skip(self.nested_steps.steps_inside(step))
            if is_overridden:
                return given_answer(self._options.overrides[step.id], signature, step)
        if stub is not None:
            return given_answer(
                stub.model_copy(update={"result": bindings.revealed(stub.result)}), signature, step
            )
        if step is not None:
            self.answered.add(step.id)
            self.nested_steps.record_answer(step)
            return recorded_answer(step, signature, bindings)
        if can_pause and self._recorded.was_paused(name, arguments):
            return ToolAnswer(signature, pauses=True)
        self.misses.append(name)
        if callable(on_miss := policy.on_miss):
            return lambda: ToolAnswer(signature, on_miss(name, call.arguments), is_typed=True)
        if on_miss == "error":
            return given_answer(NotRecorded(f"{name} is not available for these arguments."), signature)
        if on_miss == "run":
            return None
        raise CallNotRecorded(self._recorded.describe_miss(name, arguments), name, arguments)

    def _signature_of(self, call: ToolInvocation) -> ToolSignature:
        function = call.function
        key = call.name, id(getattr(function, "__code__", function))
        if key not in self._signatures:
            self._signatures[key] = ToolSignature(call.function, call.form)
        return self._signatures[key]
