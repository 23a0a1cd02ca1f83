"""Whatever is done to a file, reading it ends in spans that can be stored, or in a `FormatError`."""

import copy
import gzip
import json
from contextlib import suppress

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import otel_trajectory as trajectory
from otel_trajectory.errors import FormatError
from otel_trajectory.exporters.atif import to_atif
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import encode_protobuf
from support.agent_files import INSPECT, MINI_SWE_AGENT, SESSIONS, SWE_AGENT
from support.imported_runs import SETTINGS, records_in, run_of
from support.span_exports import EXPORTS
from support.span_files import CHAT, TRACE, json_lines, otlp_request, otlp_span, read_all

REFERENCE = {"traceID": TRACE, "spanID": "1"}
TAGS = [
    {"key": "gen_ai.operation.name", "type": "string", "value": "chat"},
    {"key": "n", "type": "int64", "value": 1},
]
JAEGER_SPAN = {
    **REFERENCE,
    "spanID": "2",
    "references": [REFERENCE],
    "startTime": 5,
    "duration": 1,
    "tags": TAGS,
}
ATIF_STEP = {
    "source": "agent",
    "message": [{"type": "image", "source": {"media_type": "image/png", "path": "a.png"}}],
    "timestamp": "2027-01-02T00:00:00Z",
    "tool_calls": [{"tool_call_id": "c", "function_name": "finish", "arguments": {"message": "Done."}}],
    "observation": {
        "results": [{"source_call_id": "c", "subagent_trajectory_ref": [{"trajectory_id": "s"}]}]
    },
    "metrics": {"prompt_tokens": 1, "cost_usd": 0.5, "extra": {"reasoning_tokens": 1}},
}
ATIF = {
    "schema_version": "ATIF-v1.8",
    "agent": {"name": "a", "extra": {"continuation_index": 1}},
    "steps": [{"source": "user", "message": "Go."}, ATIF_STEP],
    "subagent_trajectories": [{"trajectory_id": "s", "steps": [{"source": "agent", "message": "Hi."}]}],
}
MORE_MESSAGES = [
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]},
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "x"}]},
]

odd_values = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        2**70,
        1e300,
        float("nan"),
        "",
        "x",
        "\ud800",
        "0001-01-01T00:00:00+23:00",
        "9999-12-31T23:59:59Z",
    ]
) | st.sampled_from([[], {}, [None], [[]], [{}], {"type": []}, {"role": "user"}])


def documents():
    link = {"traceId": TRACE, "spanId": "2"}
    (run,) = trajectory.fold(read_all(ATIF).spans)
    run.labels = {"reward": 1}
    return {
        "otlp": otlp_request(otlp_span(1, links=[link], events=[{"name": "e"}], status={"code": 2})),
        "jaeger": {"data": [{"spans": [JAEGER_SPAN], "processes": {"p": {"serviceName": "s"}}}]},
        "chat": {"id": "a", "system": "Hi.", "tools": [{"name": "f"}], "messages": CHAT + MORE_MESSAGES},
        "atif": ATIF,
        "our atif": to_atif(run),
        "our jsonl": run_of(CHAT).model_dump(mode="json") | {"labels": {"reward": 1}},
        "mini-swe-agent": MINI_SWE_AGENT,
        "swe-agent": SWE_AGENT,
        "inspect": INSPECT,
        **SESSIONS,
        **{
            name: EXPORTS[name]
            for name in ("javascript", "phoenix columns", "langfuse", "langsmith", "mlflow")
        },
    }


DOCUMENTS = json.loads(json.dumps(documents()))
FIRST_FORMS = list(DOCUMENTS.values())[:6]
TEXT = json_lines(*FIRST_FORMS).encode()
PROTOBUF = encode_protobuf(read_all(DOCUMENTS["otlp"]), "traces")
FILES = {
    "lines": TEXT,
    "pretty UTF-16": json.dumps(FIRST_FORMS, indent=1).encode("utf-16"),
    "gzip": gzip.compress(TEXT, mtime=0),
    "zstd": zstandard.compress(TEXT),
    "protobuf": PROTOBUF * 2,
    "length-prefixed": (len(PROTOBUF).to_bytes(4, "big") + PROTOBUF) * 2,
}


def places(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(value[key], (*path, key))


def assert_readable_or_refused(data):
    with suppress(FormatError):
        batch = read_all(data)
        for signal in ("traces", "logs"):
            encode_protobuf(batch, signal)
        for run in fold_batch(batch, SETTINGS) + fold_batch(Batch(records=records_in(data)), SETTINGS):
            run.model_dump_json()


@pytest.mark.parametrize("name", DOCUMENTS)
@settings(max_examples=50)
@given(data=st.data())
def test_any_value_may_stand_anywhere(name, data):
    holder = document = copy.deepcopy(DOCUMENTS[name])
    *path, last = data.draw(st.sampled_from(list(places(document))))
    for key in path:
        holder = holder[key]
    holder[last] = data.draw(odd_values)
    assert_readable_or_refused(document)


@pytest.mark.parametrize("name", FILES)
@given(start=st.floats(0, 1), removed=st.sampled_from([0, 1, 7, 10**6]), added=st.binary(max_size=6))
def test_any_bytes_may_be_cut_or_spliced(name, start, removed, added):
    at = int(start * len(FILES[name]))
    assert_readable_or_refused(FILES[name][:at] + added + FILES[name][at + removed :])
