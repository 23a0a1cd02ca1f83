"""Holds a run's JSON to a corpus case's truth, one named fact at a time.

Facts that a truth file calls unrecoverable are skipped, but a run that failed must never read as a success.
"""

import json
from collections import Counter
from collections.abc import Container, Iterator
from itertools import groupby, permutations
from typing import Any

from support.corpus import Case

Json = dict[str, Any]
Fact = tuple[str, bool, Any, Any]  # name, holds, wanted, got
USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "reasoning_tokens")


def walk(run: Json) -> Iterator[Json]:
    for step in run["steps"]:
        yield step
        if step["kind"] == "delegation":
            yield from walk(step["run"])


def trace_ids(run: Json) -> set[str]:
    return {trace_id for attempt in run["attempts"] for trace_id in attempt.get("trace_ids", ())}


def is_call(step: Json) -> bool:
    return (
        step["kind"] in ("tool", "delegation")
        and bool(step["action"])
        and step["action"]["name"] != "final_answer"
    )


def call_facts(want: Json, step: Json) -> list[Fact]:
    action, status = step["action"], step["status"]
    wanted_status = "ok" if want["ok"] else "failed"
    facts = [
        ("tool_calls.name", action["name"] == want["name"], want["name"], action["name"]),
        (
            "tool_calls.arguments",
            action["arguments"] == want["arguments"],
            want["arguments"],
            action["arguments"],
        ),
        ("tool_calls.ok", status == wanted_status, wanted_status, status),
    ]
    if text := want["result_contains"]:
        seen = json.dumps([step.get("observation"), step.get("error")], ensure_ascii=False)
        facts.append(
            ("tool_calls.result_contains", json.dumps(text, ensure_ascii=False)[1:-1] in seen, text, seen)
        )
    return facts


def tool_facts(wanted: list[Json], steps: list[Json]) -> Iterator[Fact]:
    """Calls in order; those asked for by one model call may come in any order."""
    calls = [s for s in steps if is_call(s) and s["status"] != "not_run"]
    names = [call["action"]["name"] for call in calls]
    yield "tool_calls", len(calls) == len(wanted), [call["name"] for call in wanted], names
    if len(calls) != len(wanted):
        return
    for _, grouped in groupby(wanted, key=lambda call: call["model_call"]):
        group = list(grouped)
        head, calls = calls[: len(group)], calls[len(group) :]
        pairings = (
            [f for pair in zip(group, order, strict=True) for f in call_facts(*pair)]
            for order in permutations(head)
        )
        yield from max(pairings, key=lambda facts: sum(fact[1] for fact in facts))


def shape_facts(truth: Json, run: Json, steps: list[Json]) -> Iterator[Fact]:
    """Each call follows the model call that asked for it, and sub-agents hold their own steps."""
    asked_by, models = [], 0
    for step in steps:
        models += step["kind"] == "model" and step["status"] != "not_run"
        if is_call(step) and step["status"] != "not_run":
            asked_by.append(models)
    wanted = [call["model_call"] for call in truth["tool_calls"]]
    if "model_calls" not in truth["unrecoverable"]:
        yield "tool_calls.order", asked_by == wanted, wanted, asked_by
    unrun = [s["action"]["name"] for s in steps if is_call(s) and s["status"] == "not_run"]
    yield (
        "tool_calls.not_run",
        len(unrun) == len(truth["requested_not_executed"]),
        truth["requested_not_executed"],
        unrun,
    )
    delegating = [call["name"] for call in truth["tool_calls"] if call.get("delegation")]
    if delegating and not {"tool_calls", "tool_calls.name"} & set(truth["unrecoverable"]):
        got = [
            s["action"]["name"]
            for s in run["steps"]
            if s["kind"] == "delegation" and s["action"] and s["run"]["steps"]
        ]
        yield "sub_agents.nesting", got == delegating, delegating, got


def facts_of(truth: Json, run: Json) -> Iterator[Fact]:
    def equal(name: str, want: Any, got: Any) -> Fact:
        return name, want == got, want, got

    def text(name: str, got: str | None, within: bool = False) -> Fact:
        want = truth[name]
        if want is None or not isinstance(got, str):
            return equal(name, want, got)
        return name, want in got if within else want == got.strip(), want, got

    steps = list(walk(run))
    kinds = Counter(step["kind"] for step in steps if step["status"] != "not_run")
    failed = sum(step["kind"] == "model" and step["status"] == "failed" for step in steps)
    yield text("task", run["goal"]["task"], within="task" in truth["indirect"])
    yield text("system_prompt", run["goal"]["system_prompt"], within=truth["system_prompt_wrapped"])
    yield text("final_answer", run["answer"])
    yield equal("termination", truth["termination"], (run["termination"] or {}).get("reason"))
    yield equal("model_calls", truth["model_calls"], kinds["model"])
    yield equal("failed_model_calls", truth["failed_model_calls"], failed)
    yield equal("sub_agents", truth["sub_agents"], kinds["delegation"])
    for name in USAGE:
        yield equal(name, truth[name], run["usage"][name] or 0)
    endings = [(attempt["termination"] or {}).get("reason") for attempt in run["attempts"]]
    if len(truth.get("segments", ())) > 1:
        yield equal("segments", [segment["termination"] for segment in truth["segments"]], endings)
    else:
        yield equal("attempts", 1, len(endings))
    yield from tool_facts(truth["tool_calls"], steps)
    yield from shape_facts(truth, run, steps)


def judge(case: Case, runs: list[Json]) -> Iterator[Fact]:
    truth, traces = case.truth, case.trace_ids
    mine = [run for run in runs if trace_ids(run) & traces]
    yield "one_run", len(mine) == 1, 1, len(mine)
    if not mine:
        return
    run, lost = mine[0], set(truth["unrecoverable"])
    if "termination" in lost:  # an answer is only known to be one once the ending is known
        lost.add("final_answer")
    try:
        yield from (fact for fact in facts_of(truth, run) if not named_in(fact[0], lost))
        if truth["termination"] != "goal_achieved" and not truth.get("looks_like_success"):
            reason = (run["termination"] or {}).get("reason")
            yield "no_false_success", reason != "goal_achieved", truth["termination"], reason
    except (KeyError, TypeError) as error:
        yield "json_form", False, "the documented form", repr(error)


def named_in(fact: str, names: Container[str]) -> bool:
    return fact in names or fact.partition(".")[0] in names
