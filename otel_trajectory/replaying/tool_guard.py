"""Which tools a replay can hold back, so that it can refuse before any other runs for real."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import calls_of, name_of, runs_in
from otel_trajectory.dialects.frameworks.registry import described_answer_tools, is_builtin_tool
from otel_trajectory.model.json_values import parsed
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Step, Tool, ToolStep, Trajectory
from otel_trajectory.recording.tool_spec import spec_named
from otel_trajectory.replaying.policy import ToolPolicies
from otel_trajectory.replaying.reachable import AgentRoots, ReachableTools
from otel_trajectory.replaying.safety import ReplayRefused

HOW_TO_WRAP = (
    "Put @trajectory.tool on the function, below the framework's own decorator, and import it before the "
    "replay starts."
)

# By a part of its instrumentations' names, the package of each framework that `hooks` has a module for.
_FRAMEWORKS = {
    "pydantic-ai": "pydantic_ai",
    "langchain": "langchain_core",
    "openai_agents": "agents",
    "gcp.vertex.agent": "google.adk",
    "google_adk": "google.adk",
    "strands": "strands",
}
_MCP_SCOPE = "mcp"

mcp_tools: set[str] = set()
"""The tools that MCP servers have listed since the first replay began."""


class ToolGuard:
    """A tool is held back if a hooked framework or MCP runs it, or if it is wrapped."""

    def __init__(self, recorded: Trajectory, policies: ToolPolicies, agent: AgentRoots) -> None:
        self._recorded, self._policies, self._agent = recorded, policies, agent
        self._wrapped: set[str] = set()
        self._were_wrapped: dict[str, bool] = {}  # where the recorded calls show it
        self._offered: dict[str, Tool] = {}
        self._hooked: set[str] = set()
        self._delegating = {name_of(step) for step in recorded.walk() if isinstance(step, DelegationStep)}
        self._frameworks: set[str] = set()
        for run in runs_in(recorded):
            self._read(run)

    def require_safe(self) -> None:
        """Raise `ReplayRefused` if one of the run's tools would run for real.

        A sub-agent inside a tool that is held back does not start unless that is entered.
        """
        recorded, policy = self._recorded, self._policies.of
        names = set(tool_names(recorded, lambda name: policy(name).always_runs or not self._holds(name)))
        if "mcp" in sys.modules and any(map(_is_instrumented_model, recorded.walk())):
            # A server may have those that were only offered. `unheld` sees them if the model asks for one.
            names &= {name_of(step) for step in recorded.walk() if isinstance(step, CallStep)}
        if unheld := sorted(n for n in names if not (self._holds(n) or policy(n).may_be_unwrapped)):
            raise ReplayRefused(
                f"Run {recorded.run_id} has tools that a replay cannot intercept, so they would run for "
                f"real: {', '.join(unheld)}. {HOW_TO_WRAP} Name them in `ignore` if they are the framework's "
                "own or the agent no longer has them, or in `live` to let them run." + doubts_about(unheld)
            )

    def unheld(self, asked: Iterable[str], offered: list[Tool]) -> list[str]:
        """Those of the tools that a model asks for which would run for real if the agent saw the reply."""
        if not (unknown := set(asked) - self._wrapped) or any(map(sys.modules.get, self._frameworks)):
            return []
        self._offered |= {tool.name: tool for tool in offered if tool.name in unknown}
        own = {t.name for t in offered if not is_builtin_tool(t.name, t.description, t.parameters)}
        names = (own - described_answer_tools(own) - self._delegating - mcp_tools) & unknown
        return sorted(n for n in names if not (self._holds(n) or self._policies.of(n).may_be_unwrapped))

    def _read(self, run: Trajectory) -> None:
        calls, offered = calls_of(run), {tool.name for tool in run.goal.tools}
        hooked = {
            name_of(call) for call in calls if frameworks_of(call) or _MCP_SCOPE in "".join(call.sources)
        }
        frameworks = {package for step in run.steps for package in frameworks_of(step)}
        # A loop may use a framework for its model alone, and call plain functions itself.
        unseen = (call for call in calls if call.kind == "tool" and call.status == "ok" and not call.span_id)
        by_hand = {name_of(call) for call in unseen if not _is_hosted(call)} - described_answer_tools(offered)
        if frameworks and not by_hand - hooked:
            self._frameworks |= frameworks
            hooked |= offered | set(map(name_of, calls))
        self._hooked |= hooked | {name_of(call) for call in calls if _is_hosted(call)}
        self._offered |= {tool.name: tool for tool in run.goal.tools}
        for name, sources in {
            (name_of(call), call.sources) for call in calls if call.span_id and call.sources
        }:
            self._were_wrapped[name] = semconv.SCOPE in sources and self._were_wrapped.get(name, True)

    def _holds(self, name: str) -> bool:
        if name not in self._hooked and name not in self._wrapped and self._is_wrapped(name):
            self._wrapped.add(name)
        return name in self._hooked or name in self._wrapped

    def _is_wrapped(self, name: str) -> bool:
        """Whether the function that the agent knows by this name is wrapped, and not just some other one.

        The less the recording shows that it was, the more the agent's code must show that it is.
        """
        if (spec := spec_named(name)) is None:
            return False
        was_wrapped = self._were_wrapped.get(name)
        if was_wrapped is None and (offered := self._offered.get(name)) and offered.parameters:
            now = spec.definition.get("description"), spec.definition["parameters"]
            was_wrapped = (offered.description, offered.parameters) == now or None
        wrapped, unwrapped = self._reachable.distances(spec, was_wrapped=bool(was_wrapped))
        if was_wrapped is None:
            return wrapped < unwrapped
        return wrapped <= unwrapped if was_wrapped else wrapped < unwrapped == math.inf

    @cached_property
    def _reachable(self) -> ReachableTools:
        return ReachableTools(self._agent, lambda name: self._policies.of(name).always_runs)


def doubts_about(unheld: list[str]) -> str:
    """What to add to a message about these tools, for those of which some function is wrapped."""
    return "".join(
        f" A function is wrapped as {name}, but it may not be the one that this agent calls. If it is, name "
        "it in `ignore`: it will still be answered from the recording."
        for name in unheld
        if spec_named(name)
    )


def frameworks_of(step: Step) -> set[str]:
    """The hooked frameworks that reported a step."""
    return {package for source in step.sources for part, package in _FRAMEWORKS.items() if part in source}


def _is_hosted(call: CallStep) -> bool:
    """Whether the model's provider ran it, as it does a web search."""
    return ".hosted" in call.id


def _is_instrumented_model(step: Step) -> bool:
    return step.kind == "model" and any(source != semconv.SCOPE for source in step.sources)


def tool_names(run: Trajectory, enters: Callable[[str], bool] = lambda name: True) -> Iterator[str]:
    """The user's tools that ran, and those that were only offered, since a changed agent may call them.

    A framework's built-in tools are left out, as are those that the run shows to hand off or delegate.
    `enters` says whether to count what happened inside the calls of a tool with that name.
    """
    offered = {tool.name for tool in run.goal.tools}
    ran: set[str] = set()
    failed: set[str] = set()
    delegating: set[str] = set()
    not_entered: set[str | None] = set()  # span ids
    for step in run.steps:
        if not isinstance(step, CallStep):
            continue
        is_hidden = step.within is not None and step.within in not_entered
        is_entered = not is_hidden and (step.action is None or enters(step.action.name))
        if not is_entered:
            not_entered.add(step.span_id)
        if isinstance(step, DelegationStep):
            delegating.add(step.action.name if step.action else "")
            if is_entered:
                yield from tool_names(step.run, enters)
        elif step.status != "not_run" and not is_hidden:
            (failed if step.status == "failed" else ran).add(step.action.name)
    builtin = {t.name for t in run.goal.tools if is_builtin_tool(t.name, t.description, t.parameters)}
    builtin |= described_answer_tools(offered) - _run_as_functions(run)
    # Where the offered tools are known, a failed call of any other is a name that the model made up.
    yield from (ran | ((offered or failed) - delegating)) - builtin


def _run_as_functions(run: Trajectory) -> set[str]:
    """The tools that were surely functions. A rejected structured answer is a call too, but has no span."""
    answered_in_text = run.answer is not None and parsed(run.answer) is run.answer
    calls = (step for step in run.steps if isinstance(step, ToolStep) and step.status != "not_run")
    return {call.action.name for call in calls if call.span_id or answered_in_text}
