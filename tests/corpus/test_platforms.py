"""Coding agents, platforms and gateways give the runs that they made.

In platforms.tar.xz, `recorded/` has real SDKs run against a scripted model, with the facts taken from its
script. `made/` has small inputs in each producer's shape, which are model-labelled.
"""

import json
from contextlib import closing, suppress
from random import Random

import pytest
from msgspec.structs import replace

from otel_trajectory.ingest.pipeline import Pipeline, fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.settings import Settings
from otel_trajectory.store.database import DatabaseStore
from support.corpus import archived

FILES = archived("platforms")
NAMES = sorted(path.removesuffix(".expected.json") for path in FILES if path.endswith(".expected.json"))
SETTINGS = Settings(key="the key of these tests")


def telemetry(name):
    parts = [decode_json(line) for line in FILES[f"{name}.otlp.jsonl"].splitlines()]
    return Batch(
        [span for part in parts for span in part.spans], [log for part in parts for log in part.logs]
    )


def facts(run):
    calls = [(step.action.name, step.status) for step in run.walk() if getattr(step, "action", None)]
    return {
        "runs": 1,
        "goal": run.goal.task,
        "answer": run.answer and run.answer.strip(),
        "termination": run.termination.reason,
        "tools": [name for name, _ in calls],
        "failed_tools": [name for name, status in calls if status == "failed"],
        "not_run_tools": [name for name, status in calls if status == "not_run"],
        "model_calls": sum(step.kind == "model" for step in run.walk()),
        "input_tokens": run.usage.input_tokens,
        "output_tokens": run.usage.output_tokens,
        "cost_usd": run.usage.cost_usd and pytest.approx(run.usage.cost_usd, rel=0.01),
    }


@pytest.mark.parametrize("name", NAMES)
def test_the_run_has_the_facts_of_its_case(name):
    expected = json.loads(FILES[f"{name}.expected.json"])
    expected.pop("about", None)
    [run] = fold_batch(telemetry(name), SETTINGS)
    assert {key: value for key, value in facts(run).items() if key in expected} == expected


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("made/")])
def test_order_and_repeats_make_no_difference(name):
    batch, random = telemetry(name), Random(1)
    spans, logs = (random.sample(items * 2, 2 * len(items)) for items in (batch.spans, batch.logs))
    assert fold_batch(Batch(spans, logs), SETTINGS) == fold_batch(telemetry(name), SETTINGS)


@pytest.mark.parametrize(
    "name",
    ["claude-code-logs", "claude-code-traces", "codex-otel", "gemini-cli", "parallel-tools-own-traces"],
)
def test_a_store_that_gets_one_item_at_a_time_makes_the_same_run(name, tmp_path):
    batch = telemetry(f"made/{name}")
    pipeline = Pipeline(DatabaseStore(Settings(store=str(tmp_path))))
    with closing(pipeline):
        for piece in [*(Batch(logs=[log]) for log in batch.logs), *(Batch([span]) for span in batch.spans)]:
            pipeline.ingest(piece)
            pipeline.store.refresh()
        [stored] = pipeline.store.find()
    [folded] = fold_batch(telemetry(f"made/{name}"), SETTINGS)
    assert (stored.steps, stored.termination, stored.usage) == (
        folded.steps,
        folded.termination,
        folded.usage,
    )


SPOILED = (
    None,
    True,
    -1,
    1e300,
    "",
    "[",
    '{"a',
    "null",
    "[null]",
    '[[], {"a": 1}]',
    "{}",
    [],
    [None],
    {"a": []},
    b"\xff",
)


def spoiled(value, random):
    """The value, or one part of it if it is JSON, replaced by something of another type."""
    if isinstance(value, str) and value.startswith(("[", "{")) and random.random() < 0.8:
        with suppress(ValueError):
            return json.dumps(spoiled(json.loads(value), random), default=str)
    if isinstance(value, dict | list) and value and random.random() < 0.8:
        copy = value.copy()
        place = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[place] = spoiled(copy[place], random)
        return copy
    return random.choice(SPOILED)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("made/")])
def test_spoiled_values_never_raise(name):
    random, whole = Random(name), telemetry(name)
    for _ in range(5):
        spans = [replace(span, attributes=spoiled_attributes(span, random)) for span in whole.spans]
        logs = [
            replace(log, attributes=spoiled_attributes(log, random), body=spoiled(log.body, random))
            for log in whole.logs
        ]
        for run in fold_batch(Batch(spans, logs), SETTINGS):
            assert not any(gap.kind == "unreadable" for gap in run.gaps)


def spoiled_attributes(item, random):
    return {
        key: spoiled(value, random) if random.random() < 0.2 else value
        for key, value in item.attributes.items()
    }
