"""Telemetry that looks like an agent's and yields no run is told by its scope."""

import pytest

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.settings import Settings


def unread(*batches):
    reader = Reader(Settings())
    for batch in batches:
        reader.records(batch)
    return [scope for scope, is_read in reader.scopes.is_read.items() if not is_read]


@pytest.mark.parametrize("key", ["acme.llm.engine", "acme.prompt", "usage.inputTokens", "gen_ai.system"])
def test_spans_and_events_in_an_unknown_dialect_are_unread(t, key):
    span = t.span(None, {key: "x"}, scope="acme")
    log = Log(None, None, 1, "", None, {key: "x"}, scope="acme.events")
    assert unread(Batch([span], [log])) == ["acme", "acme.events"]


def test_infrastructure_is_not(t):
    attributes = {"user_agent.original": "curl", "db.system": "sqlite", "gen_ai.conversation.id": "c"}
    t.span(None, attributes, scope="flask")
    t.span(None, {"gen_ai.operation.name": "create_agent"}, scope="setup")
    assert unread(Batch(t.spans)) == []


def test_a_scope_that_gives_a_call_later_is_read(t):
    helper, call = t.span(None, {"llm.pool": 1}, scope="acme"), t.model(None, "Hi", scope="acme")
    assert unread(Batch([helper]), Batch([call])) == []


def test_a_platforms_trace_with_no_call_in_it_is_unread_unless_another_scope_has_the_calls(t):
    root = t.span(None, {"langfuse.observation.type": "span"}, scope="langfuse-sdk")
    assert unread(Batch([root])) == ["langfuse-sdk"]
    assert unread(Batch([t.model(root, "Hi", scope="openai")]), Batch([root])) == []
