"""What a real Collector's file exporter writes, in each of its forms, reads back to what it was sent."""

import httpx
import pytest

from otel_trajectory.model.span import Batch, Link, Log, Span, SpanEvent
from otel_trajectory.otlp.protobuf import encode_protobuf
from support.span_files import START, TRACE, read_all
from support.stack import NO_OWN_METRICS, free_addresses, running

VALUES = {
    "text": "naïve 🙂",
    "big": 2**62 + 1,
    "half": 0.5,
    "no": False,
    "raw": b"\0\1",
    "in": {"list": [1, ""]},
}
SPANS = [
    Span(TRACE, "1" * 16, None, "run", START, START + 9, VALUES, "error", "refused", resource={"host": "a"}),
    Span(TRACE, "2" * 16, "1" * 16, "chat", START, START + 1, {}, events=(SpanEvent("seen", START, VALUES),)),
    Span(
        TRACE, "3" * 16, "1" * 16, "tool", START, START + 2, {}, links=(Link(TRACE, "2" * 16),), scope="lib"
    ),
]
LOGS = [Log(TRACE, "2" * 16, START, "gen_ai.choice", VALUES, VALUES)]
FORMS = {
    "json": {},
    "proto": {"format": "proto"},
    "json-zstd": {"compression": "zstd"},
    "proto-zstd": {"format": "proto", "compression": "zstd"},
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collector")
    (address,) = free_addresses(1)
    exporters = {f"file/{name}": {"path": str(folder / name), **form} for name, form in FORMS.items()}
    pipeline = {"receivers": ["otlp"], "exporters": list(exporters)}
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "exporters": exporters,
        "service": {"pipelines": {"traces": pipeline, "logs": pipeline}, **NO_OWN_METRICS},
    }
    with running("collector", folder, [], config, {}) as process:
        for signal, batch in [*(("traces", Batch([span])) for span in SPANS), ("logs", Batch(logs=LOGS))]:
            httpx.post(
                f"http://{address}/v1/{signal}",
                content=encode_protobuf(batch, signal),
                headers={"content-type": "application/x-protobuf"},
                timeout=60,
                trust_env=False,
            ).raise_for_status()
        process.terminate()
        process.wait(60)
    return folder


@pytest.mark.parametrize("form", FORMS)
def test_the_file_holds_what_was_sent(written, form):
    assert read_all((written / form).read_bytes()) == Batch(SPANS, LOGS)
