import json
import threading
from contextlib import contextmanager

import pytest

from otel_trajectory import open_store
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.protobuf import decode_protobuf
from support.corpus import archived, corpus
from support.sample_spans import TASK, recorded_run
from support.serving import serving
from support.spans import new_trace
from support.stack import collector, eventually, free_addresses, send

SENDER, WRITER, READER = "token-of-the-senders", "token-that-may-write", "token-that-may-read"
QUICK_DECISIONS = {"processors": {"tail_sampling": {"decision_wait": "1s"}}}
KEEP_ALL = {
    "processors": {
        "tail_sampling": {"decision_wait": "1s", "policies": [{"name": "all", "type": "always_sample"}]}
    }
}


class Production:
    """The server and the Collector, each of which can be started again on the same disk."""

    def __init__(self, folder, jaeger):
        self.folder, self.jaeger = folder, jaeger
        [address] = free_addresses(1)
        self.server_url, self._port = f"http://{address}", address.rpartition(":")[2]

    def server(self):
        return serving(self.folder / "served", port=self._port, write_token=WRITER, read_token=READER)

    def collector(self, overlay=None):
        return collector(
            "production.yaml",
            self.folder,
            overlay,
            TRAJECTORY_URL=self.server_url,
            TRACE_BACKEND_URL=self.jaeger.otlp_url,
            COLLECTOR_TOKEN=SENDER,
            OTEL_TRAJECTORY_WRITE_TOKEN=WRITER,
        )

    def runs(self):
        with open_store(self.server_url, token=READER) as store:
            return {run.run_id: (run.steps, run.input_tokens, run.termination) for run in store.summaries()}


@pytest.fixture
def production(tmp_path, jaeger):
    return Production(tmp_path, jaeger)


@contextmanager
def load(url, sent):
    """Keep sending runs of eleven steps, each in two requests, and note those that were acknowledged."""
    stopping = threading.Event()

    def work():
        while not stopping.wait(0.01):
            run_ids = [f"run-{len(sent) + n}" for n in range(5)]
            spans = [
                span
                for run_id in run_ids
                for span in recorded_run(run_id, results=["in stock"] * 5, messages=False)
            ]
            for half in (spans[::2], spans[1::2]):
                send(url, half, SENDER).raise_for_status()
            sent.extend(run_ids)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def test_a_server_killed_under_load_loses_no_span_and_counts_none_twice(production):
    sent = []
    with production.collector() as running:
        with load(running.url, sent):
            for _ in range(3):
                with production.server() as server:
                    had = len(production.runs())
                    eventually(lambda had=had: len(production.runs()) > had + 20)
                    server.kill()
                at_the_kill = len(sent)
                eventually(lambda at_the_kill=at_the_kill: len(sent) > at_the_kill + 10)
        with production.server():
            whole = dict.fromkeys(sent, (11, 6000, "goal_achieved"))
            eventually(lambda: production.runs() == whole)


def test_the_queue_outlives_a_killed_collector(production):
    with production.collector() as running:
        send(running.url, recorded_run("queued", messages=False), SENDER).raise_for_status()
        running.process.kill()
    with production.server(), production.collector():
        assert eventually(production.runs) == {"queued": (3, 2000, "goal_achieved")}


def test_a_sender_needs_the_token(production):
    with production.collector() as running:
        replies = [send(running.url, recorded_run("a"), token) for token in (None, WRITER, SENDER)]
    assert [reply.status_code for reply in replies] == [401, 401, 200]


def test_we_get_every_run_whole_and_jaeger_gets_the_failures_and_a_sample(production):
    fine = [recorded_run(f"fine-{n}") for n in range(100)]
    spans = [span for some in (*fine, recorded_run("short", reason="budget_exhausted")) for span in some]
    with production.server(), production.collector(QUICK_DECISIONS) as running:
        send(running.url, spans, SENDER).raise_for_status()
        eventually(lambda: len(production.runs()) == 101)
        with open_store(production.server_url, token=READER) as store:
            assert store.get("fine-0").goal.task == TASK
        search = production.jaeger.search
        found = eventually(lambda: search("shop", {"trajectory.termination.reason": "budget_exhausted"}))
        assert {span.attributes["run.id"] for span in found} == {"short"}
        eventually(lambda: search("shop", {"trajectory.termination.reason": "goal_achieved"}))
        assert len({span.trace_id for span in search("shop")}) < 30


def recorded_spans():
    requests = [json.dumps(request).encode() for case in corpus().values() for request in case.requests()]
    batches = [*map(decode_json, requests)]
    batches += [decode_protobuf(data, "traces") for data in archived("more_producers").values()]
    return [span for batch in batches for span in batch.spans]


def things_said():
    truths = [case.truth for case in corpus().values()]
    texts = {truth[name] for truth in truths for name in ("task", "system_prompt", "final_answer")}
    texts |= {call["result_contains"] for truth in truths for call in truth["tool_calls"]}
    return {text for text in texts if text and len(text) > 8} | {"SKU-", "Lisbon"}


def test_nothing_that_was_said_in_any_frameworks_run_reaches_jaeger(production):
    said = things_said() | {TASK, "a tool said this"}
    spans = recorded_run("ours", results=["a tool said this"]) + recorded_spans()
    query = new_trace().span(None, {"db.system": "sqlite"}, name="SELECT")
    spans.append(query)
    for span in spans:
        span.resource = {"service.name": "all"}
    sent = str(spans)
    assert len([text for text in said if text in sent]) > 10

    with production.collector(KEEP_ALL) as running:
        for start in range(0, len(spans), 200):
            send(running.url, spans[start : start + 200], SENDER).raise_for_status()
        eventually(lambda: len(production.jaeger.search("all")) == len(spans))
    kept = production.jaeger.search("all")
    leaks = {
        (span.name, place)
        for span in kept
        for place, value in [
            *span.attributes.items(),
            ("events", span.events),
            ("status", span.status_message),
        ]
        if any(text in str(value) for text in said)
    }
    assert leaks == set()
    assert [span.attributes["db.system"] for span in kept if span.span_id == query.span_id] == ["sqlite"]
    assert 1000 in [span.attributes.get("gen_ai.usage.input_tokens") for span in kept]
