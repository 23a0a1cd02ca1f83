import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_trajectory import semconv
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.errors import ConfigurationError
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.model.record import Record, Tokens
from otel_trajectory.model.span import Batch, Log, SpanEvent
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.protobuf import decode_protobuf
from otel_trajectory.settings import Settings
from support.corpus import archived, corpus
from support.messages import asks, says
from support.outlines import ending, gap_kinds, outline
from support.spans import Telemetry, nanoseconds


@pytest.mark.parametrize(
    ("usage", "wanted"),
    [
        ({"input_tokens": 1000, "cache_read.input_tokens": 800}, Tokens(1000, None, 800)),
        ({"prompt_tokens": "10", "completion_tokens": 5.0}, Tokens(10, 5)),
        (
            {"input_tokens": 4, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 96},
            Tokens(900, None, 800, 96),
        ),
        (
            {"input_tokens": 900, "output_tokens": 9, "cached_tokens": 100, "total_tokens": 1009},
            Tokens(1000, 9, 100),
        ),
        (
            {"input_tokens": 10, "output_tokens": 50, "reasoning_tokens": 20, "total_tokens": 80},
            Tokens(10, 70, reasoning=20),
        ),
        ({"input_tokens": 10, "output_tokens": 5, "reasoning_tokens": 20}, Tokens(10, 25, reasoning=20)),
        ({"input_tokens": -1, "output_tokens": float("nan")}, None),
    ],
)
def test_each_token_is_counted_once_under_any_spelling(t, usage, wanted):
    t.model(None, tokens=(), more={f"gen_ai.usage.{key}": value for key, value in usage.items()})
    assert t.records()[0].tokens == wanted


@pytest.mark.parametrize(
    ("returned", "status"),
    [
        ("Error: no such order", "failed"),
        ("ValueError: bad id", "failed"),
        ("Traceback (most recent call last): ...", "failed"),
        ("错误：订单不存在", "failed"),
        ({"error": "timed out"}, "failed"),
        ({"isError": True, "content": [{"type": "text", "text": "no such order"}]}, "failed"),
        ("The tool call was denied.", "not_run"),
        ("Error rates fell by 3%", "ok"),
        ("Errors: 0", "ok"),
        ("No error: all good", "ok"),
        ({"error": None, "rows": 3}, "ok"),
        ({"build": 7, "branch": "main", "status": "error", "error": "tests failed"}, "ok"),
        ({"isError": False, "content": [{"type": "text", "text": "found"}]}, "ok"),
    ],
)
def test_a_result_may_report_failure_under_a_frameworks_ok_span(t, returned, status):
    t.tool(t.agent(), "look", returned=returned, status="ok", scope="strands.telemetry.tracer")
    assert t.fold().steps[-1].status == status


@pytest.mark.parametrize(
    "returned", ["42", '{"a": 1}', 42, [{"text": "a"}], {"result": 1}, {"content": [{"text": "a"}]}]
)
def test_what_our_own_tool_returned_is_kept_exactly(t, returned):
    t.tool(t.run(), "look", returned=returned, scope=semconv.SCOPE)
    assert t.fold().steps[0].observation.content == returned


def test_json_inside_json_is_decoded(t):
    t.tool(t.agent(), "look", returned=json.dumps({"city": "北京"}))
    assert t.fold().steps[0].observation.content == {"city": "北京"}


def test_an_mcp_call_seen_by_framework_client_and_server_is_one_step_with_its_hints(t):
    mcp = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "delete"}
    agent = t.agent()
    t.span(agent, {"mcp.method.name": "tools/list"})
    client = t.span(t.tool(agent, "files_delete", scope="framework"), mcp, scope="mcp")
    hinted = {"error.type": "tool_error", "mcp.tool.annotations.destructiveHint": True}
    t.span(client, mcp | hinted, kind=2, scope="mcp")
    run = t.fold()
    assert (outline(run), run.steps[0].action.irreversible) == ("files_delete:failed", True)


def test_tools_are_irreversible_by_pattern_or_by_the_hints_in_their_definition(t):
    hints = {
        "drop": {"readOnlyHint": False},
        "add": {"destructiveHint": False},
        "read": {"readOnlyHint": True},
    }
    tools = [{"name": name, "annotations": annotations} for name, annotations in hints.items()]
    request = asks(*[(name, name, {}) for name in [*hints, "send_mail"]])
    t.model(t.agent(), request, more={"gen_ai.tool.definitions": json.dumps(tools)})
    steps = t.fold(irreversible_tools=("send_*",)).steps[1:]
    assert [step.action.irreversible for step in steps] == [True, False, False, True]


def test_retrievals_embeddings_and_guardrails_are_steps(t):
    agent = t.agent()
    embedding = {"gen_ai.request.model": "text-embedding-3-small", "gen_ai.usage.input_tokens": 1_000_000}
    t.span(agent, {"gen_ai.operation.name": "embeddings", **embedding})
    found = {"retrieval.documents.0.document.content": "Returns take 5 days", "input.value": "returns"}
    t.span(agent, {"openinference.span.kind": "RETRIEVER", **found}, name="faq")
    t.span(t.tool(agent, "search"), {"gen_ai.operation.name": "retrieval"})
    t.span(
        agent, {"gen_ai.operation.name": "apply_guardrail", "gen_ai.guardrail.action": "block"}, name="pii"
    )
    run = t.fold()
    assert (outline(run), run.usage.cost_usd) == ("cost faq search guardrail", 0.02)
    assert (run.steps[1].action.arguments, run.steps[1].observation.content) == (
        {"query": "returns"},
        [{"content": "Returns take 5 days"}],
    )
    assert (run.steps[3].allowed, ending(run)) == (False, ("interrupted", "guardrail"))


def test_anthropic_blocks_in_numbered_keys_give_reasoning_and_calls(t):
    blocks = [
        {"type": "thinking", "thinking": "Hm"},
        {"type": "tool_use", "id": "c", "name": "look", "input": {}},
    ]
    keys = {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": json.dumps(blocks)}
    t.span(t.agent(), {"llm.request.type": "completion", **keys})
    run = t.fold()
    assert (outline(run), run.steps[0].reasoning) == ("model look:not_run", "Hm")


def test_content_in_log_records_belongs_to_its_span_even_at_one_instant(t):
    call = t.model(t.agent())
    bodies = [
        ("user.message", "Hello"),
        ("assistant.message", "Hi"),
        ("user.message", "Bye"),
        ("choice", "Bye!"),
    ]
    t.logs = [
        Log(call.trace_id, call.span_id, 5, f"gen_ai.{name}", {"content": text}, {}) for name, text in bodies
    ]
    t.logs += [*t.logs, Log(call.trace_id, call.span_id, 5, "", "an ordinary line", {})]
    run = t.fold()
    assert (run.goal.task, [turn.content for turn in run.goal.history], run.answer) == (
        "Bye",
        ["Hello", "Hi"],
        "Bye!",
    )


def test_evaluations_become_labels_unless_they_are_our_own_exports(t):
    def verdict(name, key, value):
        return {"gen_ai.evaluation.name": name, f"gen_ai.evaluation.score.{key}": value}

    agent = t.agent(events=(SpanEvent(semconv.EVALUATION_EVENT, 1, verdict("tone", "value", 0.9)),))
    t.logs = [
        Log(
            None,
            None,
            2,
            semconv.EVALUATION_EVENT,
            None,
            {"run.id": "run", **verdict("outcome", "label", "fail")},
        ),
        Log(
            agent.trace_id,
            agent.span_id,
            3,
            semconv.EVALUATION_EVENT,
            None,
            verdict("grounded", "label", "pass"),
            scope=semconv.EXPORT_SCOPE,
        ),
    ]
    assert t.fold().labels == {"tone": 0.9, "outcome": "fail"}


def test_another_attribute_can_be_the_run_id(t):
    t.span(None, {"job.id": 4471})
    t.span(None, {"job.id": 4471, "run.id": "ours"})
    t.span(resource={"job.id": "from-resource"})
    assert [record.run_id for record in t.records(run_id_attribute="job.id")] == [
        "4471",
        "ours",
        "from-resource",
    ]


def test_infrastructure_keeps_only_its_place(t):
    span = t.span(None, {"db.statement": "SELECT secret", "gen_ai.conversation.id": "c"}, name="secret")
    assert t.records() == [Record("skeleton", span.trace_id, span.span_id, None, span.start, span.end)]


def test_content_that_openinference_hid_was_not_captured(t):
    hidden = dict.fromkeys(("input.value", "output.value"), "__REDACTED__")
    t.span(t.agent(), {"openinference.span.kind": "TOOL", "tool.name": "look", **hidden})
    [step] = t.fold().steps
    assert (step.action.arguments, step.observation, step.status) == (None, None, "ok")


def test_dropped_attributes_are_a_gap(t):
    t.model(t.run(), "Done.", dropped_attributes=3)
    assert gap_kinds(t.fold()) == ["dropped_attributes"]


def test_a_model_span_that_had_no_room_left_for_its_kind_is_still_a_step(t):
    t.span(t.agent(), {"llm.input_messages.0.message.role": "user"}, dropped_attributes=9)
    assert outline(t.fold()) == "model"


def acme(span):
    if span.name == "acme.action":
        return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": span.attributes["acme.tool"]}
    return None


def test_a_users_dialect_puts_spans_in_our_conventions(t):
    t.span(t.agent(), {"acme.tool": "look"}, name="acme.action")
    assert outline(t.fold(dialects=(acme,))) == "look"
    with pytest.raises(ConfigurationError, match="must be a function"):
        Reader(Settings(dialects=("acme",)))


def test_a_dialect_that_raises_costs_no_other_span_and_leaves_a_gap(t, monkeypatch, caplog):
    monkeypatch.delenv("OTEL_TRAJECTORY_STRICT")
    agent = t.agent()
    t.span(agent, name="acme.action")
    t.model(agent, "Done.", [says("user", "Hello")])
    run = t.fold(dialects=(acme,))
    assert (outline(run), gap_kinds(run)) == ("model", ["unreadable"])
    assert "KeyError" in caplog.text


WORDS = (
    "role type content parts text tool_calls function name arguments id messages message data kwargs output"
)
ATOMS = [
    None,
    True,
    -1,
    10**30,
    float("nan"),
    "",
    "[",
    '{"',
    "\ud800",
    b"\xff",
    [],
    {},
    [[]],
    "[" * 5000,
    '[{"a":' * 400,
]
ATOMS += [
    *WORDS.split(),
    "tool",
    "assistant",
    "tool_call",
    "tool_result",
    "image",
    "reasoning",
    "chat",
    "run",
    "LLM",
]


def junk(random, depth=0):
    roll = random.random()
    if roll < 0.5 or depth > 3:
        return random.choice(ATOMS)
    if roll < 0.7:
        return [junk(random, depth + 1) for _ in range(random.randrange(3))]
    return {random.choice(WORDS.split()): junk(random, depth + 1) for _ in range(random.randrange(4))}


def spoiled(value, random):
    """The value with one thing inside it, or inside the JSON that it is, replaced by junk or cut short."""
    if isinstance(value, str) and value[:1] in ("[", "{") and random.random() < 0.9:
        try:
            return json.dumps(spoiled(json.loads(value), random), default=repr)
        except (ValueError, RecursionError):
            return value[: random.randrange(len(value))]
    if isinstance(value, dict) and value and random.random() < 0.9:
        key = random.choice(list(value))
        return {**value, key: spoiled(value[key], random)}
    if isinstance(value, list) and value and random.random() < 0.9:
        position = random.randrange(len(value))
        return [*value[:position], spoiled(value[position], random), *value[position + 1 :]]
    return (
        value[: random.randrange(len(value))]
        if isinstance(value, str) and value and random.random() < 0.3
        else junk(random)
    )


def real_batch(name):
    if name in corpus():
        batches = [decode_json(json.dumps(request).encode()) for request in corpus()[name].requests()]
        return Batch([span for b in batches for span in b.spans], [log for b in batches for log in b.logs])
    if name in archived("more_producers"):
        return decode_protobuf(archived("more_producers")[name], "traces")
    t = Telemetry()
    names = [value for key, value in vars(semconv).items() if key.isupper() and "." in value]
    for kind in ("run", "start", "tool_start", "approval", "cache_hit", "cost", "gap"):
        t.span(None, dict.fromkeys(names, "1") | {semconv.KIND: kind})
    return Batch(t.spans)


@settings(max_examples=300)
@given(
    st.sampled_from(["ours"] * 20 + [*corpus(), *archived("more_producers")]),
    st.randoms(use_true_random=True),
)
def test_spoiled_attributes_never_raise(name, random):
    batch = real_batch(name)
    for holder in [*batch.spans, *batch.logs, *(event for span in batch.spans for event in span.events)]:
        holder.attributes = {
            k: spoiled(v, random) if random.random() < 0.3 else v for k, v in holder.attributes.items()
        }
    for log in batch.logs:
        log.body = spoiled(log.body, random)
    records = Reader(Settings()).records(batch)
    assert len(records) >= len(batch.spans)
    # Mending lone surrogates is the redactor's job, and comes before the store and the fold.
    text = json.dumps(msgspec.to_builtins(records, builtin_types=[bytes]), allow_nan=False)
    text = text.replace("\\ud800", "\\u003f")
    run = fold_records(
        "run", msgspec.json.decode(text, type=list[Record]), now=nanoseconds(0), settings=Settings()
    )
    assert run is None or run.model_dump_json()


def test_a_huge_scope_or_run_id_is_not_copied_into_every_record(t):
    t.model(None, "Done.", scope="s" * 10**6, resource={"run.id": "r" * 10**6})
    [record] = t.records()
    assert (len(record.source), len(record.run_id)) == (1000, 32)


def test_json_of_millions_of_values_is_not_parsed(t):
    huge = "[" + "{}," * 4_100_000 + "{}]"
    t.model(None, "Done.", more={"gen_ai.input.messages": huge})
    t.tool(None, "dump", more={"gen_ai.tool.call.result": huge})
    model, tool = t.records()
    assert (model.prompt, [kind for kind, _ in model.gaps]) == (None, ["cut_content"])
    assert tool.result == huge


@pytest.mark.parametrize(("name", "kind"), [("visa", "agent"), ("model", "group")])
def test_a_langchain_agent_is_told_from_its_own_nodes(t, name, kind):
    chain = {"openinference.span.kind": "CHAIN", "metadata": json.dumps({"lc_agent_name": name})}
    t.span(t.span(), chain, name=name)
    assert t.records()[-1].kind == kind
