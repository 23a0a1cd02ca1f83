"""The registry in semconv/ is the source of truth for the code, the reference page and what is emitted."""

import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

import otel_trajectory as trajectory
from otel_trajectory import semconv

ROOT = Path(__file__).parents[2]
GROUPS = {
    group["id"]: group
    for path in ROOT.glob("semconv/*.yaml")
    for group in yaml.safe_load(path.read_text("utf-8")).get("groups", ())
}
ENTRIES = [entry for group in GROUPS.values() for entry in group["attributes"]]
DEFINED = {entry["id"]: entry for entry in ENTRIES if "id" in entry}
REFERRED = {entry["ref"] for entry in ENTRIES if "ref" in entry}
SIGNALS = {
    name: group for group in GROUPS.values() if (name := group.get("name") or group.get("metric_name"))
}
CONSTANTS = {name: value for name, value in vars(semconv).items() if name.isupper()}
TYPES = {"string": str, "int": int, "double": float | int, "boolean": bool, "template[string]": object}


def is_ours(name):
    return name == "run.id" or name.startswith("trajectory.")


def members(attribute):
    return [member["value"] for member in DEFINED[attribute]["type"]["members"]]


def test_the_code_and_the_registry_have_the_same_names():
    assert {name.rstrip(".") for name in CONSTANTS.values() if is_ours(name)} == {*DEFINED, *SIGNALS}
    assert [kind for name, kind in CONSTANTS.items() if name.startswith("KIND_")] == members(semconv.KIND)


def test_the_registry_refers_only_to_what_it_defines_or_the_code_uses():
    assert {name for name in REFERRED if is_ours(name)} <= set(DEFINED)
    others = {name for name in REFERRED if not is_ours(name)} - set(CONSTANTS.values())
    assert all(name.startswith(semconv.REQUEST_PREFIX) for name in others)


def group_of(span):
    kind = span.attributes.get(semconv.KIND)
    if kind is None:
        kind = "model" if span.attributes[semconv.OPERATION] == "chat" else "tool"
    return GROUPS.get(f"span.trajectory.{kind}", GROUPS["span.trajectory.event"])


def test_every_span_that_the_library_makes_follows_the_registry(recording):
    @trajectory.tool(irreversible=True, max_age=60)
    def refund(order_id: str):
        trajectory.data_age(datetime.now(UTC))
        with trajectory.run("Check", agent="shipping"), trajectory.run("Deeper") as deeper:
            deeper.escalate("Too hard")

    budget = trajectory.Budget(steps=9, tokens=9_000, cost_usd=1.0, seconds=60.0)
    goal = {
        "system_prompt": "Be kind",
        "history": ["Hello"],
        "attributes": {"tenant": "acme"},
        "tools": [refund],
    }
    with trajectory.run("Refund", agent="support", conversation_id="c", budget=budget, **goal) as run:
        with trajectory.model_call("gpt-4o", provider="openai", messages="Refund", tools=[refund]) as call:
            call.record("Yes", input_tokens=9, output_tokens=2, cached_input_tokens=1, cost_usd=0.1)
        refund("A-17")
        run.user("Go on")
        run.cache_hit("orders", 1, as_of=0, max_age=1)
        run.guardrail("pii", True, "Clean")
        run.approval("refund", "granted", by="ops", call_id="c1")
        run.cost("search", 0.01)
        run.event("note", attributes={"a": 1})
        with pytest.raises(KeyError), trajectory.run("Other", run_id="other"):
            raise KeyError
        run.finish("Done")

    assert len({group_of(span)["id"] for span in recording.spans}) == 6
    for span in recording.spans:
        group = group_of(span)
        levels = {
            e["ref"]: e["requirement_level"]
            for e in group["attributes"] + GROUPS[group["extends"]]["attributes"]
        }
        found = {
            re.sub(r"(trajectory\.attribute)\..*", r"\1", key): value
            for key, value in span.attributes.items()
        }
        assert {key for key, level in levels.items() if level == "required"} <= set(found) <= set(levels)
        for key in set(found) & set(DEFINED):
            kind = DEFINED[key]["type"]
            assert (
                found[key] in members(key) if isinstance(kind, dict) else isinstance(found[key], TYPES[kind])
            )
