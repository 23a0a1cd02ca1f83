"""ATIF documents as trajectories."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from otel_trajectory.errors import FormatError
from otel_trajectory.formats.atif_document import (
    Call,
    Document,
    Entry,
    Json,
    Metrics,
    Neighbours,
    Reference,
    Result,
)
from otel_trajectory.formats.chat import tools_of
from otel_trajectory.formats.chat_messages import decoded, text_of
from otel_trajectory.formats.ids import TRACE_ID_DIGITS, derived_id
from otel_trajectory.formats.limits import require_few
from otel_trajectory.model.trajectory import Trajectory

# The calls by which OpenHands, Terminus and smolagents say that they are done.
_FINISHING_TOOLS = ("finish", "mark_task_complete", "final_answer")
_MISSING_SUB_AGENT = {
    "kind": "missing_sub_run",
    "message": "A sub-agent's trajectory is neither in this file nor in a file next to it.",
}


def read_atif(first: Document, path: Path | None) -> Iterator[tuple[Trajectory, int]]:
    """The document, then each continuation found beside `path`, with its number among the run's parts."""
    run_id = first.session_id or first.trajectory_id or derived_id(TRACE_ID_DIGITS, first)
    files, part = Neighbours(path), -1
    document: Document | None = first
    while document is not None:
        part = max(part + 1, _stated_part(document))
        yield Trajectory.model_validate(_Reader(document, run_id, files).run()), part
        document = files.load(document.continued_trajectory_ref)


def _stated_part(document: Document) -> int:
    index = (document.agent.extra or {}).get("continuation_index")
    if type(index) is int and 0 <= index < 100_000:
        return index
    return int(any(entry.is_copied_context for entry in document.steps))


class _Reader:
    """Makes our JSON form of one document."""

    def __init__(self, document: Document, run_id: str, files: Neighbours) -> None:
        self._document = document
        self._run_id = run_id
        self._files = files
        self._embedded = {sub.trajectory_id: sub for sub in document.subagent_trajectories or ()}
        self._steps: list[Json] = []
        self._gaps: list[Json] = []

    def run(self) -> Json:
        document = self._document
        goal, entries = _split_goal(document.steps)
        for entry in entries:
            self._add_entry(entry)
        for unreferenced in list(self._embedded):
            self._add("delegation", None, run=self._sub_run(Reference(unreferenced)))
        return {
            "run_id": self._run_id,
            "agent": document.agent.name,
            "goal": goal | {"tools": tools_of(document.agent.tool_definitions)},
            "attributes": {
                k: v for k, v in (document.extra or {}).items() if isinstance(v, str | int | float)
            },
            "steps": self._steps,
            "usage": _usage(document.final_metrics),
            "gaps": self._gaps[:1],
            **self._ending(),
        }

    def _ending(self) -> Json:
        """ATIF does not say why a run stopped. Only a last reply, which the fold will see, shows that."""
        if self._document.continued_trajectory_ref:
            return {"termination": {"reason": "interrupted", "cause": "continued"}}
        last = self._steps[-1] if self._steps else {}
        if not (action := last.get("action")):
            return {}
        if action["name"] not in _FINISHING_TOOLS:
            return {"termination": {"reason": "unknown"}}
        last["status"] = "ok"
        said = action["arguments"] if isinstance(action["arguments"], dict) else {}
        return {
            "termination": {"reason": "goal_achieved"},
            "answer": text_of(said.get("message", said.get("answer"))),
        }

    def _add_entry(self, entry: Entry) -> None:
        text, reply = text_of(entry.message), None
        if entry.source == "user":
            self._add("user", entry, message=text)
        elif entry.source == "agent" and entry.llm_call_count != 0:
            model = entry.model_name or self._document.agent.model_name
            said = {"message": text, "reasoning": entry.reasoning_content}
            reply = self._add("model", entry, model=model, usage=_usage(entry.metrics), **said)["id"]
        elif text:
            self._add("event", entry, name=entry.source, message=text)
        answers, unclaimed = _pair(entry.tool_calls or [], entry.results)
        for call, results in answers:
            self._add_call(entry, call, results, reply)
        for result in unclaimed:  # the environment's answer to a reply that was itself the action
            for run in self._sub_runs([result]):
                self._add("delegation", entry, run=run)
            if text := text_of(result.content):
                self._add("event", entry, name="observation", message=text)

    def _add_call(self, entry: Entry, call: Call, results: list[Result], reply: str | None) -> None:
        action = {
            "name": call.function_name,
            "arguments": decoded(call.arguments),
            "call_id": call.tool_call_id,
        }
        step = self._add("tool", entry, action=action, requested_by=reply)
        if results:
            step["observation"] = {
                "content": decoded(text_of([text_of(result.content) for result in results]))
            }
        else:
            step["status"] = "unfinished"
        if sub_runs := self._sub_runs(results):
            step |= {"kind": "delegation", "run": sub_runs[0]}
        for run in sub_runs[1:]:
            self._add("delegation", entry, run=run)

    def _sub_runs(self, results: list[Result]) -> list[Json]:
        references = [reference for result in results for reference in result.subagent_trajectory_ref or ()]
        return [run for reference in references if (run := self._sub_run(reference))]

    def _sub_run(self, reference: Reference) -> Json | None:
        document = self._embedded.pop(reference.trajectory_id, None) or self._files.load(
            reference.trajectory_path
        )
        if document is None:
            self._gaps.append(_MISSING_SUB_AGENT)
            return None
        return _Reader(document, self._run_id, self._files).run()

    def _add(self, kind: str, entry: Entry | None, **fields: Any) -> Json:
        require_few(len(self._steps) + 1, "steps")
        moment = _moment(entry.timestamp) if entry and entry.timestamp else None
        self._steps.append({"id": str(len(self._steps)), "kind": kind, "started_at": moment, **fields})
        return self._steps[-1]


def _moment(timestamp: str) -> datetime:
    try:
        return datetime.fromisoformat(timestamp)
    except ValueError:
        raise FormatError("a step's timestamp is not in ISO 8601") from None


def _split_goal(entries: list[Entry]) -> tuple[Json, list[Entry]]:
    """Copied context is history, not steps: it was counted in the document that it was copied from."""
    fresh = [entry for entry in entries if not entry.is_copied_context]
    opening = next(
        (i for i, entry in enumerate(fresh) if entry.source != "system" or entry.results), len(fresh)
    )
    copied = [entry for entry in entries if entry.is_copied_context]
    prompts = [text_of(entry.message) for entry in copied + fresh[:opening] if entry.source == "system"]
    history = [entry for entry in copied if entry.source != "system"]
    task, rest = None, fresh[opening:]
    if rest and rest[0].source == "user":
        task = rest.pop(0)
    elif history and history[0].source == "user":
        task, history = history[0], []  # a continuation: what follows the task happened in this run
    goal = {
        "task": task and text_of(task.message),
        "system_prompt": "\n\n".join(filter(None, prompts)) or None,
        "history": [
            {"role": "user" if entry.source == "user" else "assistant", "content": text_of(entry.message)}
            for entry in history
        ],
    }
    return goal, rest


def _pair(calls: list[Call], results: list[Result]) -> tuple[list[tuple[Call, list[Result]]], list[Result]]:
    """Each call with its results, and the rest. Results that name no call pair up if they are as many."""
    named: dict[str | None, list[Result]] = {}
    for result in results:
        named.setdefault(result.source_call_id, []).append(result)
    if len(named.get(None, ())) == len(results) == len(calls):
        return [(call, [result]) for call, result in zip(calls, results, strict=True)], []
    answers = [(call, named.pop(call.tool_call_id, [])) for call in calls]
    return answers, [result for rest in named.values() for result in rest]


def _usage(metrics: Metrics | None) -> Json:
    if metrics is None:
        return {}
    extra = metrics.extra or {}
    counts = {name: value for name, value in extra.items() if type(value) is int}
    return {
        "input_tokens": metrics.prompt_tokens,
        "output_tokens": metrics.completion_tokens,
        "cached_input_tokens": metrics.cached_tokens,
        "cache_write_tokens": counts.get("cache_creation_input_tokens"),
        "reasoning_tokens": counts.get("reasoning_tokens"),
        "cost_usd": metrics.cost_usd,
    }
