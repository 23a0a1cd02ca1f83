"""The thread that refolds, checks and exports after ingest."""

import time
from contextlib import closing

import pytest

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest import maintenance as upkeep_module
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from support.telemetry import recorded_run
from support.wire import wait_until


class Exported(list):
    def export(self, trajectories):
        self.extend(trajectory.run_id for trajectory in trajectories)


@pytest.fixture
def exported():
    return Exported()


@pytest.fixture
def sink(exported, monkeypatch):
    monkeypatch.setattr(upkeep_module, "STOP_TIMEOUT_SECONDS", 120)
    with closing(open_sink(load_settings(exporters=[exported]))) as opened:
        yield opened


def test_stopping_exports_what_has_ended_and_nothing_that_has_not(sink, exported):
    upkeep = Maintenance(sink.store, retention=False)
    sink.ingest(Batch(recorded_run("ended") + recorded_run("going on", reason=None, start=time.time())))
    upkeep.start()
    upkeep.stop()
    assert exported == ["ended"]


def test_it_goes_on_after_the_store_was_unavailable(sink, exported, monkeypatch):
    def refuse_once(wanted):
        monkeypatch.setattr(sink.store.catalogue, "refresh", refresh)
        upkeep.wake()
        raise StoreUnavailable("busy")

    upkeep, refresh = Maintenance(sink.store, retention=False), sink.store.catalogue.refresh
    sink.ingest(Batch(recorded_run("4471")))
    monkeypatch.setattr(sink.store.catalogue, "refresh", refuse_once)
    upkeep.start()
    upkeep.wake()
    try:
        wait_until(lambda: exported == ["4471"])
    finally:
        upkeep.stop()


@pytest.mark.parametrize(("cpu_seconds", "failed_checks"), [(0, ()), (10**6, None)], ids=["idle", "busy"])
def test_checks_get_only_the_time_that_is_spare(sink, monkeypatch, cpu_seconds, failed_checks):
    monkeypatch.setattr(time, "process_time", iter([0, *[cpu_seconds] * 10]).__next__)
    upkeep = Maintenance(sink.store, retention=True)
    sink.ingest(Batch(recorded_run("4471")))
    upkeep.once()
    upkeep.stop()
    assert sink.store.summary("4471").failed_checks == failed_checks
