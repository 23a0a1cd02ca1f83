import threading
import time

import pytest
from opentelemetry.sdk.trace.export import SpanExportResult

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.exporters import worker as worker_module
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.store.removal import Removal
from support.exporting import exporting
from support.sample_spans import TASK, recorded_run


@pytest.fixture(autouse=True)
def patient_and_eager(monkeypatch):
    monkeypatch.setattr(worker_module, "TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(worker_module, "RETRY_SECONDS", 0)


class Collecting:
    def __init__(self, name="collecting"):
        self.name, self.calls, self.got = name, [], []

    def export(self, trajectories):
        self.got += trajectories
        self.calls += [("export", trajectory.run_id) for trajectory in trajectories]

    def forget(self, run_ids):
        self.calls += [("forget", run_id) for run_id in run_ids]

    def shutdown(self):
        self.calls.append("shutdown")

    @property
    def run_ids(self):
        return sorted(trajectory.run_id for trajectory in self.got)


class Failing(Collecting):
    def __init__(self, error, on=None):
        super().__init__()
        self.error, self.on = error, on

    def export(self, trajectories):
        if self.error and (self.on is None or self.on in [one.run_id for one in trajectories]):
            raise self.error
        super().export(trajectories)


class Hanging(Collecting):
    def __init__(self):
        super().__init__()
        self.entered, self.released = threading.Event(), threading.Event()

    def export(self, trajectories):
        self.thread = threading.current_thread()
        self.entered.set()
        self.released.wait()

    def release(self):
        self.released.set()
        self.thread.join()


class OnlyExports:
    def export(self, trajectories):
        print(*(trajectory.run_id for trajectory in trajectories))


def test_a_run_goes_out_once_when_its_attempt_ends_and_not_before():
    exporter, spans = Collecting(), recorded_run("a", start=time.time() - 60)
    with exporting(exporter) as worker:
        worker.deliver(spans[:-1])
        assert exporter.got == []
        worker.deliver(spans[-1:])
        worker.deliver()
        assert exporter.got == [worker.store.get("a")]
    assert exporter.calls == [("export", "a"), "shutdown"]


def test_a_resume_a_late_span_and_a_label_each_send_a_higher_revision():
    exporter, second = Collecting(), recorded_run("a", attempt=2, start=time.time() - 60)
    late = second.pop(3)
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("a", attempt=1, reason="interrupted"))
        worker.deliver(second)
        worker.deliver([late])
        worker.store.label("a", {"outcome": "fail"})
        worker.deliver()
    assert [(len(one.steps), one.labels) for one in exporter.got] == [
        (2, {}),
        (4, {}),
        (5, {}),
        (5, {"outcome": "fail"}),
    ]
    revisions = [one.revision for one in exporter.got]
    assert revisions == sorted(set(revisions))


def test_an_abandoned_run_goes_out():
    exporter = Collecting()
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("a", reason=None, start=time.time() - 3600))
    assert [one.termination.cause for one in exporter.got] == ["abandoned"]


def test_a_replay_stays_in():
    exporter = Collecting()
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("a"), recorded_run("b", goal={"trajectory.replay_of": "a"}))
    assert exporter.run_ids == ["a"]


def test_what_ended_while_the_exporter_was_away_is_sent_after_a_restart():
    with exporting(Collecting()) as worker:
        worker.deliver(recorded_run("sent"))
    with exporting() as worker:
        worker.deliver(*(recorded_run(f"owed-{n:03}") for n in range(120)))
    exporter = Collecting()
    with exporting(exporter) as worker:
        worker.deliver()
    assert exporter.run_ids == [f"owed-{n:03}" for n in range(120)]


@pytest.mark.parametrize("error", [OSError("password=hunter2"), SystemExit(1)])
def test_an_exporter_that_raises_is_asked_again_and_holds_up_no_other(error, caplog):
    failing, sound = Failing(error), Collecting("sound")
    with exporting(failing, sound) as worker:
        worker.deliver(recorded_run("a"), recorded_run("b"))
        worker.deliver()
        assert (failing.run_ids, sound.run_ids) == ([], ["a", "b"])
        failing.error = None
        worker.deliver()
    assert failing.run_ids == sound.run_ids == ["a", "b"]
    assert caplog.messages == [
        f"The exporter collecting failed, and its runs will be sent again: {type(error).__name__}"
    ]


def test_a_failed_exporter_is_left_alone_for_a_while(monkeypatch):
    monkeypatch.setattr(worker_module, "RETRY_SECONDS", 3600)
    exporter = Failing(OSError())
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("a"))
        exporter.error = None
        worker.deliver()
    assert exporter.got == []


def test_a_run_that_is_always_refused_holds_up_no_other_and_stays_owed():
    exporter = Failing(ValueError(), on="bad")
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("a"), recorded_run("bad"), recorded_run("c"))
        worker.deliver()
        worker.deliver(recorded_run("d"))
        assert exporter.run_ids == ["a", "c", "d"]
        assert [due.run_id for due in worker.store.outbox("collecting").due(10)] == ["bad"]


def test_an_exporter_that_hangs_is_left_behind_and_its_runs_stay_owed(monkeypatch):
    hanging = Hanging()
    monkeypatch.setattr(worker_module, "TIMEOUT_SECONDS", 0.01)
    with exporting(hanging) as worker:
        worker.deliver(recorded_run("a"))
        assert hanging.entered.wait(60)
        worker.deliver(recorded_run("b"))
    hanging.release()
    monkeypatch.setattr(worker_module, "TIMEOUT_SECONDS", 60)
    exporter = Collecting()
    with exporting(exporter) as worker:
        worker.deliver()
    assert exporter.run_ids == ["a", "b"]


def test_only_one_worker_exports_at_a_time(monkeypatch):
    hanging, rival = Hanging(), Collecting()
    monkeypatch.setattr(worker_module, "TIMEOUT_SECONDS", 0.01)
    with exporting(hanging) as first:
        first.deliver(recorded_run("a"))
        assert hanging.entered.wait(60)
        with monkeypatch.context() as patch:
            patch.setattr(worker_module, "TIMEOUT_SECONDS", 60)
            with exporting(rival) as second:
                second.deliver()
    hanging.release()
    assert rival.got == []


def test_an_erasure_is_told_before_a_new_run_of_the_same_id():
    exporter = Collecting()
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("a", attempt=1))
        worker.store.remove(Removal("a", forget=True))
        new_run = recorded_run("a", start=time.time())
        worker.deliver(new_run)
    assert exporter.calls[:3] == [("export", "a"), ("forget", "a"), ("export", "a")]
    assert exporter.got[-1].attempts[0].trace_ids == [new_run[0].trace_id]


def test_an_expired_run_is_not_told_as_forgotten():
    exporter = Collecting()
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("a"))
        worker.store.remove(Removal("a"))
        worker.deliver()
    assert exporter.calls == [("export", "a"), "shutdown"]


def test_a_class_with_only_export_will_do_and_each_of_two_gets_every_run(capsys):
    with exporting(OnlyExports, OnlyExports()) as worker:
        worker.deliver(recorded_run("a"))
        worker.store.remove(Removal("a", forget=True))
        worker.deliver()
        assert worker.store.outbox(f"{__name__}.OnlyExports").due(10) == []
    assert capsys.readouterr().out.count("a") == 2


@pytest.mark.parametrize("entry", ["oltp", "jsonl", "jsonl:", "jsonl:.", "jsonl:/dev/null", print])
def test_a_bad_entry_is_refused_at_the_start(entry):
    with pytest.raises(ConfigurationError, match="jsonl:"), exporting(entry):
        pass


@pytest.mark.parametrize("follow", [True, False])
def test_exporters_follow_the_sampling_decision_only_when_asked(cli, follow):
    cli("retention", "set", "--sample-successes", "0")
    exporter = Collecting()
    with exporting(exporter, export_sampled=follow) as worker:
        worker.deliver(recorded_run("failed", reason="error"))
        worker.deliver(recorded_run("fine"))
        worker.store.label("fine", {"outcome": "fail"})
        worker.deliver()
    _, sampled, labelled = exporter.got
    assert [TASK in one.model_dump_json() for one in exporter.got] == [True, not follow, True]
    assert (sampled.sampled_out, sampled.usage) == (follow, labelled.usage)
    assert sampled.revision < labelled.revision


def test_sampling_a_stored_run_out_does_not_replace_the_exported_copy():
    exporter = Collecting()
    with exporting(exporter) as worker:
        worker.deliver(recorded_run("fine", start=time.time() - 3600))
        assert worker.store.remove(Removal("fine", stub=stub_of(worker.store.get("fine"))))
        worker.deliver()
    assert [one.sampled_out for one in exporter.got] == [False]


def test_a_refused_run_behind_a_long_outage_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(worker_module, "BATCH_RUNS", 2)
    monkeypatch.setattr(worker_module, "MAX_RETRIES_LISTED", 4)
    exporter = Failing(OSError())
    with exporting(exporter) as worker:
        for run_id in "abcd":
            worker.deliver(recorded_run(run_id))
        exporter.on = "bad"
        worker.deliver(recorded_run("bad"), recorded_run("e"))
        for _ in range(3):
            worker.deliver()
    assert exporter.run_ids == list("abcde")


@pytest.mark.parametrize("failure", [False, SpanExportResult.FAILURE])
def test_an_async_exporter_is_awaited_and_a_returned_failure_is_a_failure(failure):
    results, calls = [failure, SpanExportResult.SUCCESS], []

    class Awaited:
        async def export(self, trajectories):
            calls.append([trajectory.run_id for trajectory in trajectories])
            return results.pop(0)

    with exporting(Awaited) as worker:
        worker.deliver(recorded_run("a"))
        worker.deliver()
        worker.deliver()
    assert calls == [["a"], ["a"]]
