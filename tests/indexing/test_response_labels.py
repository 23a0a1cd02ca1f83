"""An evaluation that names only a model's response reaches the run that got it."""

import time
from itertools import permutations

import pytest

import otel_trajectory as trajectory
from otel_trajectory import open_store, semconv
from otel_trajectory.host.sdk_patches import logs_api
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.otlp.protobuf import encode_protobuf
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.settings import load_settings
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.removal import Removal
from support.recording import recording_to
from support.sample_spans import framework_run, recorded_run
from support.server_calls import PROTOBUF, TOKENS, call, send
from support.serving import serving
from support.spans import new_trace


def evaluation(response_id="chatcmpl-1"):
    said = {semconv.EVALUATION_NAME: "thumbs", semconv.EVALUATION_LABEL: "down"}
    attributes = said | {semconv.RESPONSE_ID: response_id, semconv.EVALUATION_EXPLANATION: "Wrong parcel"}
    return Batch(logs=[Log(None, None, time.time_ns(), semconv.EVALUATION_EVENT, None, attributes)])


def answered(run_id, response_id="chatcmpl-1", **options):
    return Batch(recorded_run(run_id, results=(), more={semconv.RESPONSE_ID: response_id}, **options))


@pytest.fixture
def store(request, tmp_path):
    on_clickhouse = getattr(request, "param", None) == "clickhouse"
    where = (
        {"store": f"clickhouse+chdb://{tmp_path}/ch", "key": "a key for these tests"} if on_clickhouse else {}
    )
    with DatabaseStore(load_settings(**where)) as opened:
        opened.ingest = Pipeline(opened).ingest
        yield opened


@pytest.mark.parametrize("read", ["get", "summary", "page"])
@pytest.mark.parametrize("indexes_between", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_it_reaches_its_run_whichever_arrives_first(store, order, indexes_between, read):
    for batch in [answered("r"), evaluation()][::order]:
        if indexes_between:
            store.refresh()
        store.ingest(batch)
    run = store.page()[0] if read == "page" else getattr(store, read)("r")
    assert run.labels == {"thumbs": "down"}
    assert (store.stats()[0].successes, store.strays()) == (0, {})


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_it_follows_a_call_whose_run_is_named_later(store, order):
    *calls, agent = framework_run(
        new_trace(), run_id="r", results=(), more={semconv.RESPONSE_ID: "chatcmpl-1"}
    )
    batches = [Batch(calls), Batch([agent]), evaluation()]
    for index in order:
        store.ingest(batches[index])
        store.refresh()
    assert [(run.run_id, run.labels) for run in store.page()] == [("r", {"thumbs": "down"})]
    assert store.strays() == {}


@pytest.mark.parametrize("store", ["sqlite", "clickhouse"], indirect=True)
def test_it_is_erased_with_its_run_and_so_is_one_that_comes_later(store):
    store.ingest(evaluation())
    store.ingest(answered("r"))
    assert store.get("r").feedback[0].comment == "Wrong parcel"
    store.remove(Removal("r", forget=True))
    assert store.is_empty()
    store.ingest(evaluation())
    assert (store.strays(), store.is_empty()) == ({}, True)


def test_it_reaches_a_run_that_was_sampled_out(store):
    store.ingest(answered("r"))
    store.refresh()
    store.remove(Removal("r", stub=stub_of(store.get("r"))))
    store.refresh()
    store.ingest(evaluation())
    assert store.get("r").labels == {"thumbs": "down"}


def test_a_response_that_two_runs_got_names_neither_but_a_replay_does_not_count(store):
    for batch in (answered("a"), answered("replay", goal={semconv.REPLAY_OF: "a"}), evaluation()):
        store.ingest(batch)
    assert store.get("a").labels == {"thumbs": "down"}
    store.ingest(answered("b"))
    assert ([run.labels for run in store.page()], len(store.strays())) == ([{}, {}], 1)


def test_feedback_reaches_a_server_by_otlp_and_by_the_command(store_folder, cli):
    with serving(store_folder, "--no-grpc") as server, open_store(server.url) as remote:
        assert call(server, "POST", "/v1/logs", encode_protobuf(evaluation(), "logs"), PROTOBUF).status == 200
        send(server, answered("r").spans)
        label = ["label", "r", "tone=curt", "--store", server.url]
        printed = cli(*label, "--bad", "--by", "ana", "--comment", "Too short", "--step", "1").stdout
        assert printed == "thumbs=down “Wrong parcel”\ntone=curt by ana at step 1 “Too short”\n"
        assert "no step '9'" in cli(*label, "--step", "9", exit_code=2).stderr
        run = remote.get("r")
        assert [(each.good, each.step) for each in run.feedback] == [(False, None), (False, run.steps[0].id)]


def test_an_application_gives_feedback_with_only_the_write_token(store_folder):
    key = "a key that the fleet shares"
    with serving(store_folder, "--no-grpc", key=key, **TOKENS) as server:
        with recording_to(store=server.url, token=TOKENS["write_token"], key=key) as recording:
            with trajectory.run("Track it", run_id="r"), trajectory.model_call("gpt-4o") as model:
                model.record("Sent.", response_id="chatcmpl-1")
            [event] = evaluation().logs
            record = logs_api.LogRecord(event_name=event.event_name, attributes=event.attributes)
            recording.logger_provider.get_logger("evaluator").emit(record)
            trajectory.label("r", "score", 0.4, by="user-81")
            assert trajectory.flush(60)
        with open_store(server.url, token=TOKENS["read_token"]) as remote:
            assert remote.get("r").labels == {"thumbs": "down", "score": 0.4}
