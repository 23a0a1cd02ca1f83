"""The thread that indexes, checks and exports after ingest."""

import time
from contextlib import closing

import pytest

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest import maintenance
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from support.sample_spans import recorded_run
from support.server_calls import wait_until


class Exported(list):
    def export(self, trajectories):
        self.extend(trajectory.run_id for trajectory in trajectories)


@pytest.fixture
def exported():
    return Exported()


@pytest.fixture
def sink(exported, monkeypatch):
    monkeypatch.setattr(maintenance, "STOP_TIMEOUT_SECONDS", 120)
    with closing(open_sink(load_settings(exporters=[exported]))) as opened:
        yield opened


def test_stopping_exports_what_has_ended_and_nothing_that_has_not(sink, exported):
    thread = Maintenance(sink.store, retention=False)
    sink.ingest(Batch(recorded_run("ended") + recorded_run("going on", reason=None, start=time.time())))
    thread.start()
    thread.stop()
    assert exported == ["ended"]


def test_it_goes_on_after_the_store_was_unavailable(sink, exported, monkeypatch):
    def refuse_once(has_time):
        monkeypatch.setattr(sink.store.indexer, "refresh_ready", refresh)
        thread.wake()
        raise StoreUnavailable("busy")

    thread, refresh = Maintenance(sink.store, retention=False), sink.store.indexer.refresh_ready
    sink.ingest(Batch(recorded_run("4471")))
    monkeypatch.setattr(sink.store.indexer, "refresh_ready", refuse_once)
    thread.start()
    thread.wake()
    try:
        wait_until(lambda: exported == ["4471"])
    finally:
        thread.stop()


@pytest.mark.parametrize(("cpu_seconds", "failed_checks"), [(0, ()), (10**6, None)], ids=["idle", "busy"])
def test_checks_get_only_the_time_that_is_spare(sink, monkeypatch, cpu_seconds, failed_checks):
    monkeypatch.setattr(time, "process_time", iter([0, *[cpu_seconds] * 10]).__next__)
    thread = Maintenance(sink.store, retention=True)
    sink.ingest(Batch(recorded_run("4471")))
    thread.once()
    thread.stop()
    assert sink.store.summary("4471").failed_checks == failed_checks


def test_checks_wait_while_the_receiver_is_full_though_it_gets_no_core(sink, monkeypatch):
    monkeypatch.setattr(time, "process_time", lambda: 0)
    thread = Maintenance(sink.store, retention=True)
    sink.ingest(Batch(recorded_run("4471")))
    thread.note_receiving(10**6)
    thread.once()
    assert sink.store.summary("4471").failed_checks is None
    thread.once()
    assert sink.store.summary("4471").failed_checks == ()
