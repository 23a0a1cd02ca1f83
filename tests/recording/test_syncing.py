"""A run waits for a write, which outlasts its process. The sync, which outlasts a power cut, follows."""

import pytest

import otel_trajectory as trajectory
from otel_trajectory.recording.runtime import destination
from otel_trajectory.storage.sqlite.engine import SqliteEngine
from otel_trajectory.storage.tables import Chunk
from support.agents import kinds, lookup_order, refund, stored
from support.recording import eventually, recording_to


@pytest.fixture
def is_synced(monkeypatch):
    """Tells whether all the records that have been written have been synced too."""
    states, write, sync = [True], SqliteEngine.write, SqliteEngine.sync

    def writing(engine, transaction):
        write(engine, transaction)
        if Chunk in transaction.changes:
            states.append(transaction.is_synced)

    monkeypatch.setattr(SqliteEngine, "write", writing)
    monkeypatch.setattr(SqliteEngine, "sync", lambda engine: (sync(engine), states.append(True)))
    return lambda: states[-1]


def test_a_run_can_be_read_as_its_block_exits_and_is_synced_by_a_flush_or_at_exit(is_synced, monkeypatch):
    monkeypatch.setattr(destination, "SYNC_SECONDS", 3600)
    with recording_to():
        with trajectory.run("Task", run_id="4471"):
            lookup_order("A-17")
        assert (is_synced(), kinds(stored("4471"))) == (False, ["tool"])
        assert trajectory.flush() and is_synced()
        with trajectory.run("Last"):
            assert not is_synced()
    assert is_synced()


def test_a_run_is_synced_soon_with_nobody_asking(is_synced, recording):
    with trajectory.run("Task"):
        pass
    eventually(is_synced, seconds=30)


def test_an_irreversible_call_and_a_label_are_synced_before_the_agent_goes_on(is_synced, monkeypatch):
    monkeypatch.setattr(destination, "SYNC_SECONDS", 3600)
    with recording_to():
        with trajectory.run("Task", run_id="4471"):
            assert trajectory.tool(lambda: is_synced(), name="pay", irreversible=True)()
            assert refund("A-17") and is_synced()
        trajectory.label("4471", "score", 1)
        assert is_synced()
