"""A prompt reads the same whether or not the reader has seen the conversation that it repeats."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings
from support.spans import Telemetry

CUT_SHORT = '[{"type": "text", "text": "It was cu'
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={
        "content": st.sampled_from(["Yes.", "No. " * 50, CUT_SHORT]),
        "tool_call_id": st.sampled_from(["c1", "c2"]),
    },
)
# Each prompt keeps some of the last one, perhaps adds a field to its last message, and adds messages.
CHANGES = st.lists(st.tuples(st.integers(0, 30), st.booleans(), st.lists(MESSAGES, max_size=4)), max_size=8)


def flattened(key, messages):
    return {key.format(n, name): value for n, each in enumerate(messages) for name, value in each.items()}


DIALECTS = {
    "genai": lambda messages: {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(messages),
    },
    "openinference": lambda messages: {
        "openinference.span.kind": "LLM",
        **flattened("llm.input_messages.{}.message.{}", messages),
    },
    "openllmetry": lambda messages: {
        "llm.request.type": "chat",
        **flattened("gen_ai.prompt.{}.{}", messages),
    },
}


@pytest.mark.parametrize("dialect", DIALECTS)
@given(changes=CHANGES)
def test_earlier_prompts_change_nothing(dialect, changes):
    telemetry, messages = Telemetry(), []
    root, spans = telemetry.span(), []
    for kept, amends, added in changes:
        messages = messages[:kept]
        if messages and amends:
            messages[-1] = {**messages[-1], "content": "Amended."}
        messages += added
        spans.append(telemetry.span(root, DIALECTS[dialect](messages)))

    alone = [record for span in spans for record in Reader(Settings()).records(Batch([span]))]
    assert Reader(Settings()).records(Batch(spans)) == alone
