"""The fold is a function of a set: order, repeats and the way history was stored make no difference."""

import json
from functools import cache
from pathlib import Path

import jsonschema
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_trajectory.dialects.prompts import History
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.resume import resume_keys
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.settings import Settings
from support.corpus import corpus
from support.messages import asks, result, says
from support.outlines import gap_kinds
from support.spans import Telemetry

SCHEMA = Path(__file__).parents[2] / "docs" / "trajectory.schema.json"
CASES = st.sampled_from(sorted(corpus()))
RANDOM = st.randoms(use_true_random=True)


@cache
def records_of(name):
    reader = Reader(Settings())
    batches = [decode_json(json.dumps(request).encode()) for request in corpus()[name].requests("run")]
    return [record for batch in batches for record in reader.records(batch)]


def fold(records):
    return fold_records("run", records, now=2 * 10**18, settings=Settings())


def stored(records):
    return msgspec.json.decode(msgspec.json.encode(records), type=list[Record])


def elided(records):
    copies = stored(records)
    History(b"key").shorten(copies)
    return copies


def check_soundness(records):
    before = msgspec.json.encode(records)
    run = fold(records)
    assert msgspec.json.encode(records) == before
    if run is not None:
        ids = [step.id for step in run.walk()]
        assert len(ids) == len(set(ids))
        assert Trajectory.model_validate_json(run.model_dump_json()).model_dump() == run.model_dump()
        resume_keys(records, run)
    return run


@pytest.mark.parametrize("name", sorted(corpus()))
def test_storing_history_once_changes_nothing(name):
    assert fold(elided(records_of(name))) == fold(records_of(name))


@settings(max_examples=200)
@given(CASES, RANDOM)
def test_any_order_repeat_or_split_gives_the_same_trajectory(name, random):
    records = records_of(name)
    cut = random.randrange(len(records))
    resent = elided(random.sample(records, random.randrange(len(records))))
    mixed = elided(records[:cut]) + elided(records[cut:]) + resent + stored(records[::3])
    random.shuffle(mixed)
    assert fold(mixed) == fold(records)


@settings(max_examples=200)
@given(CASES, RANDOM)
def test_any_subset_folds_and_has_no_higher_revision(name, random):
    records = elided(records_of(name))
    part = check_soundness(random.sample(records, random.randrange(len(records))))
    assert part is None or part.revision <= fold(records).revision


def tangle(random):
    """Spans of every kind, with parents, links, stamps and times picked at random."""
    t = Telemetry()
    pick = random.choice
    names = ["a", "b", "transfer_to_b", "final_answer"]

    def options():
        failure = pick([None, None, None, ("ValueError", ""), ("GraphInterrupt", "")])
        return {
            "at": random.randrange(8),
            "lasts": random.randrange(6),
            "raises": failure,
            "scope": pick("xy"),
        }

    def reply():
        return pick([None, "Done.", asks(*[(pick("12"), pick(names), {}) for _ in range(pick([1, 2]))])])

    def prompt():
        return [says("system", pick("pq")), says("user", pick("uv")), asks(), result(pick("12"), "r")][
            : pick([0, 2, 4])
        ]

    makers = [
        lambda parent: t.span(parent, **options()),
        lambda parent: t.span(
            parent, {"trajectory.kind": pick(["start", "tool_start", "heartbeat"])}, **options()
        ),
        lambda parent: t.run(attempt=pick("ab"), parent=parent, subrun=pick([None, "s", "z"]), **options()),
        lambda parent: t.agent(parent, pick("ab"), **options()),
        lambda parent: t.event(
            parent, "approval", "a", decision=pick(["requested", "denied"]), at=pick([1, 9])
        ),
        *[lambda parent: t.model(parent, reply(), prompt(), **options())] * 2,
        *[
            lambda parent: t.tool(
                parent, pick(names), None, pick([None, "r"]), call_id=pick([None, "1"]), **options()
            )
        ]
        * 2,
    ]
    for _ in range(random.randrange(1, 16)):
        pick(makers)(pick([None, *t.spans]))
    records = t.records()
    for record in random.sample(records, len(records) // 4):
        other = pick(records)
        setattr(record, *pick([("parent_id", other.span_id), ("links", ((other.trace_id, other.span_id),))]))
    return random.sample(records, len(records) - pick([0, 1]))


@settings(max_examples=1000)
@given(RANDOM)
def test_any_tangle_of_spans_folds_the_same_in_any_order(random):
    records = tangle(random)
    assert check_soundness(records) == fold(random.sample(records, len(records)) * 2)


@settings(max_examples=500)
@given(RANDOM)
def test_no_model_call_is_lost_in_a_tangle(random):
    records = tangle(random)
    above = {record.parent_id for record in records} | {span for r in records for _, span in r.links}
    # Only a call that wraps another, or that a second instrumentation saw, may be merged away.
    records = [replace(record, source=None) if record.kind == "model" else record for record in records]
    calls = {record.span_id for record in records if record.kind == "model"} - above
    run = fold(records)
    assert calls <= {step.span_id for step in (run.walk() if run else ()) if step.kind == "model"}


def test_a_prompt_whose_base_is_lost_is_a_gap(t):
    agent, history = t.agent(), [says("user", "Look"), asks(("c1", "look", {})), result("c1", "found")]
    t.model(agent, history[1], history[:1])
    t.model(agent, "Done.", history)
    first, _, last = elided(t.records())
    assert "missing_history" in gap_kinds(fold([first, last]))


def test_a_trajectory_fits_the_published_schema():
    run = fold(records_of("google-adk/handoff"))
    jsonschema.validate(run.model_dump(mode="json"), json.loads(SCHEMA.read_text("utf-8")))
