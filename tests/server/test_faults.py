import asyncio
import itertools
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from unittest.mock import Mock

import grpc
import httpx
import pytest
from filelock import FileLock
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from urllib3.exceptions import HTTPError

from otel_trajectory import open_store, semconv
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.server.monitoring import ServerMetrics
from otel_trajectory.server.otlp import MAX_WAITING_BYTES, MAX_WAITING_REQUESTS, OtlpRequest
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.server.routes import otlp_routes
from support.sample_spans import HOUR_AGO, recorded_run, tool_run
from support.server_calls import PROTOBUF, call, encoded, grpc_call, metrics, read, send, wait_until
from support.serving import serving

MIB = 1024 * 1024
PADDING = b"\x7a\x80\x80\x80\x02" + bytes(4 * MIB)  # a field that OTLP does not know


def post(server, body):
    return call(server, "POST", "/v1/traces", body, PROTOBUF)


def steps_by_run(store_folder):
    with open_store(store_folder) as store:
        return {summary.run_id: summary.steps for summary in store.summaries()}


def busy(store_folder):
    return FileLock(store_folder / "trajectories.write.lock", thread_local=False)


def test_sigkill_under_load_loses_nothing_acknowledged_and_resending_doubles_nothing(store_folder):
    numbers, tried, acknowledged = itertools.count(), set(), set()

    def load(server, deliver):
        with suppress(HTTPError, grpc.RpcError):
            while True:
                tried.add(run_id := f"run-{next(numbers)}")
                deliver(server, tool_run(run_id, calls=20))
                acknowledged.add(run_id)

    for enough in (20, 40):
        with ThreadPoolExecutor(4) as pool, serving(store_folder) as server:
            senders = [send, send, send, lambda server, spans: grpc_call(server, encoded(spans))]
            loads = [pool.submit(load, server, deliver) for deliver in senders]
            wait_until(lambda enough=enough: len(acknowledged) >= enough)
            server.kill()
        assert [finished.exception() for finished in loads] == [None] * 4
        stored = steps_by_run(store_folder)
        assert acknowledged <= stored.keys()
        assert set(stored.values()) == {20}

    with serving(store_folder) as server:
        send(server, [span for run_id in tried for span in tool_run(run_id, calls=20)])
    assert steps_by_run(store_folder) == dict.fromkeys(tried, 20)


def test_a_failing_store_asks_for_a_retry_by_both_transports_and_recovers(store_folder, tmp_path):
    body = encoded(tool_run("retried"))
    with serving(store_folder, environment={"OTEL_TRAJECTORY_STRICT": "0"}) as server:
        send(server, tool_run("before"))
        store_folder.rename(tmp_path / "away")
        store_folder.write_text("a file where the folder was")

        reply = post(server, body)
        with pytest.raises(grpc.RpcError) as failure:
            grpc_call(server, body)

        assert (reply.status, reply.headers["retry-after"]) == (503, "1")
        assert "Cannot use the store" in Status.FromString(reply.data).message
        assert failure.value.code() is grpc.StatusCode.UNAVAILABLE
        details = Status.FromString(
            dict(failure.value.trailing_metadata())["grpc-status-details-bin"]
        ).details
        assert RetryInfo.FromString(details[0].value).retry_delay.seconds == 1
        assert [call(server, "GET", path).status for path in ("/healthz", "/api/runs")] == [503, 503]

        store_folder.unlink()
        (tmp_path / "away").rename(store_folder)

        assert post(server, body).status == 200
        assert read(server, "/healthz") == {"status": "ok"}
        assert steps_by_run(store_folder) == {"before": 1, "retried": 1}
        assert len(server.events("store_unavailable")) == len(server.events("store_recovered")) == 1


def stored_together(pipeline, bodies):
    """The status of each request, when all are waiting before the first is stored."""
    queued, ingest = threading.Event(), pipeline.ingest
    pipeline.ingest = lambda batch: queued.wait(60) and ingest(batch)

    async def store(receiver):
        tasks = [asyncio.create_task(receiver.store(OtlpRequest("traces", body))) for body in bodies]
        await asyncio.sleep(0)
        queued.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    with closing(Receiver(pipeline, ServerMetrics(), lambda _: None)) as receiver:
        return [reply if isinstance(reply, HTTPException) else None for reply in asyncio.run(store(receiver))]


def test_a_store_that_stays_busy_turns_the_whole_line_away_at_once(store_folder, monkeypatch):
    monkeypatch.setattr("otel_trajectory.storage.sqlite.engine.WRITE_TIMEOUT_SECONDS", 0.05)
    bodies = [encoded(tool_run(f"waited-{number}", returned="x " * MIB)) for number in range(3)]
    with open_store() as store:
        pipeline = Pipeline(store)
        pipeline.ingest(Batch(tool_run("before")))
        pipeline.send = send_batch = Mock(wraps=pipeline.send)
        with busy(store_folder):
            errors = stored_together(pipeline, bodies)

    assert ([error.status_code for error in errors], send_batch.call_count) == ([503] * 3, 1)
    assert steps_by_run(store_folder) == {"before": 1}


def test_requests_that_wait_for_the_store_share_a_commit_and_survive_sigterm(store_folder):
    with serving(store_folder) as server, ThreadPoolExecutor(9) as pool:
        send(server, tool_run("before"))
        metrics(server)  # which counts that run now, and not while the store is busy
        with busy(store_folder):
            replies = [pool.submit(send, server, tool_run(f"run-{number}")) for number in range(8)]
            wait_until(lambda: metrics(server)["waiting_requests"] == 8)
            assert not any(reply.done() for reply in replies)
        assert {reply.result().status for reply in replies} == {200}
        assert metrics(server)["commits_total"] <= 3

        with busy(store_folder):
            by_http = pool.submit(send, server, tool_run("last by http"))
            by_grpc = pool.submit(grpc_call, server, encoded(tool_run("last by grpc")))
            wait_until(lambda: metrics(server)["waiting_requests"] == 2)
            server.process.terminate()
            wait_until(lambda: not is_listening(server))

        assert (by_http.result().status, by_grpc.result(), server.process.wait(timeout=60)) == (200, b"", 0)
    assert len(steps_by_run(store_folder)) == 11


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def test_large_requests_wait_unread_while_the_store_is_busy_and_all_get_their_turn(store_folder):
    with serving(store_folder) as server, ThreadPoolExecutor(24) as pool:
        send(server, tool_run("before"))
        metrics(server)
        with busy(store_folder):
            replies = [
                pool.submit(
                    post if number % 2 else grpc_call, server, encoded(tool_run(f"{number}")) + PADDING
                )
                for number in range(24)
            ]
            wait_until(lambda: metrics(server)["waiting_requests"] == 24)
            wait_until(lambda: metrics(server)["waiting_bytes"] >= MAX_WAITING_BYTES)
            held = [metrics(server)["waiting_bytes"] for _ in range(20)]

        assert max(held) < 28 * MIB
        assert {getattr(reply.result(), "status", 200) for reply in replies} == {200}
        assert len(steps_by_run(store_folder)) == 25


def stalled_sender(server, sent=1):
    sender = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    sender.sendall(f"{head}Content-Length: {sent + 1}\r\n\r\n".encode() + bytes(sent))
    return sender


def test_a_sender_that_stalls_holding_all_the_room_is_told_to_retry_and_others_go_on(monkeypatch):
    monkeypatch.setattr("otel_trajectory.server.routes.CHUNK_TIMEOUT_SECONDS", 0.2)

    async def post_both(app):
        stalled = asyncio.Event()

        async def stalling():
            yield bytes(MAX_WAITING_BYTES + MIB)
            stalled.set()
            await asyncio.Future()

        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(
            transport=transport, base_url="http://localhost", headers=PROTOBUF
        ) as http:
            first = asyncio.create_task(http.post("/v1/traces", content=stalling()))
            await stalled.wait()
            second = await http.post("/v1/traces", content=PADDING)
            assert first.done()
            return first.result().status_code, second.status_code

    with (
        open_store() as store,
        closing(Receiver(Pipeline(store), ServerMetrics(), lambda _: None)) as receiver,
    ):
        assert asyncio.run(post_both(Starlette(routes=otlp_routes(receiver)))) == (503, 200)


def test_a_request_that_a_stop_cuts_off_is_told_to_retry(store_folder):
    with serving(store_folder) as server, stalled_sender(server) as sender:
        wait_until(lambda: metrics(server)["waiting_requests"] == 1)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: not is_listening(server))
        server.process.send_signal(signal.SIGINT)  # as when the time for stopping is up

        assert sender.recv(12) == b"HTTP/1.1 503"
        assert server.process.wait(timeout=60) == 0
        assert "Traceback" not in server.log()


def test_senders_that_stall_fill_the_line_only_until_they_hang_up(server):
    with ExitStack() as senders:
        for _ in range(MAX_WAITING_REQUESTS - 1):
            senders.enter_context(stalled_sender(server))
        wait_until(lambda: metrics(server)["waiting_requests"] == MAX_WAITING_REQUESTS - 1)
        assert post(server, encoded(tool_run("past the stalled")) + PADDING * 3).status == 200
        senders.enter_context(stalled_sender(server))
        wait_until(lambda: metrics(server)["waiting_requests"] == MAX_WAITING_REQUESTS)
        assert post(server, b"").status == 503

    wait_until(lambda: metrics(server)["waiting_requests"] == 0)
    assert post(server, b"").status == 200
    assert server.events("fault") == []


def test_a_fault_of_ours_costs_only_the_request_that_met_it_and_logs_no_content(capsys):
    class Faulty(Pipeline):
        def send(self, redacted):
            if any(record.run_id == "poison" for record in redacted.records):
                raise KeyError("a private result")
            super().send(redacted)

    # The second prompt must not be stored as an addition to the first, which is lost with its request.
    first_call, *rest = sorted(
        recorded_run("split"), key=lambda span: semconv.INPUT_MESSAGES not in span.attributes
    )
    bodies = [tool_run("first"), [first_call, *tool_run("poison")], rest, tool_run("last")]
    with open_store() as store:
        errors = stored_together(Faulty(store), list(map(encoded, bodies)))

        assert [error and error.status_code for error in errors] == [None, 500, None, None]
        assert {summary.run_id for summary in store.summaries()} == {"first", "split", "last"}
        assert [r.prompt.extends for r in store.records("split") if r.kind == "model"] == [None]
    log = capsys.readouterr().err
    assert "KeyError" in log
    assert "private" not in log + errors[1].detail


def test_the_running_server_checks_exports_and_prunes(store_folder, tmp_path, cli):
    with open_store() as store:
        Pipeline(store).ingest(Batch(tool_run("expired", start=HOUR_AGO - 90 * 86_400)))
    cli("retention", "set", "--keep-failures", "30d", "--keep-successes", "30d", "--yes")
    exported = tmp_path / "runs.jsonl"

    with serving(store_folder, exporters=f"jsonl:{exported}") as server:
        send(server, tool_run("fresh"))

        wait_until(lambda: exported.exists() and '"fresh"' in exported.read_text())
        wait_until(lambda: read(server, "/api/summaries/fresh")["failed_checks"] is not None)
        wait_until(lambda: call(server, "GET", "/api/runs/expired").status == 404)
