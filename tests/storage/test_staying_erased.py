"""A forgotten run does not come back, by whatever way more of it arrives."""

import time

import pytest

import otel_trajectory as trajectory
from otel_trajectory.importers.to_records import to_records
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import Policy
from otel_trajectory.retention.prune import prune
from otel_trajectory.store.removal import Removal
from support.outcomes import attempt
from support.recording import recording_to
from support.sample_spans import framework_run, paused_run, resumed_run
from support.spans import new_id, new_trace
from support.store_files import everything_in


def forget(store, run_id):
    assert store.remove(Removal(run_id, forget=True))


def left(store):
    return [row.run_id for row in store.page()], store.chunk_count()


def test_a_late_sub_agent_in_a_trace_of_its_own_is_turned_away_with_what_came_before_it(store, send):
    first, second = new_trace(run_id="4471"), new_trace(start=time.time() + 5)
    first.run()
    send(first.spans)
    forget(store, "4471")
    helper = second.run("Write to her", subrun="s1")
    start = second.spans[1]
    helper.attributes["run.id"] = start.attributes["run.id"] = "4471"
    before, after = (second.model(helper, "Dear Margaret") for _ in range(2))
    for call in (before, after):  # as another library's, they name no run
        del call.attributes["trajectory.attempt.id"], call.attributes["trajectory.subrun.id"]
    send([before], [start], [after], [helper])
    assert left(store) == ([], 0)


def test_a_label_for_a_forgotten_id_is_turned_away_until_another_run_takes_the_id(store, send):
    def label(value):
        now = time.time_ns()
        store.append(
            [Record("label", "", new_id(), None, now, now, run_id="4471", name="n", result=value)], live=True
        )

    send(attempt("4471"))
    forget(store, "4471")
    label("about her")
    assert left(store) == ([], 0)
    send(attempt("4471", age=-1))
    label("about the new run")
    assert [each.value for each in store.get("4471").feedback] == ["about the new run"]


def test_an_attempt_that_was_still_on_its_way_is_turned_away_but_a_new_one_is_not(store, send):
    live, delayed = Pipeline(store, live=True), attempt("4471", age=60)
    send(attempt("4471"))
    forget(store, "4471")
    live.ingest(Batch(delayed))
    assert left(store) == ([], 0)
    live.ingest(Batch(attempt("4471", age=-1)))
    assert len(store.get("4471").attempts) == 1


@pytest.mark.parametrize("run_id", ["4471", None])
def test_an_earlier_export_is_turned_away(store, send, run_id):
    send(attempt(run_id) + attempt(run_id, age=60) if run_id else framework_run(new_trace()))
    [exported] = store.find()
    forget(store, exported.run_id)
    Pipeline(store).ingest(Batch(records=to_records(exported)))
    assert left(store) == ([], 0)


@pytest.mark.parametrize("by_link", [False, True])
def test_a_frameworks_resume_is_erased_as_it_arrives(store, send, by_link):
    paused, resumed = new_trace(start=1.7e9), new_trace(start=1.7e9 + 200)
    send(paused_run(paused))
    store.refresh()
    forget(store, paused.trace_id)
    if by_link:
        root = resumed.agent(links=paused.spans[:1])
        send([resumed.model(root, "Refunded, Margaret.")], [root])
    else:
        send(resumed_run(resumed))
    assert left(store) == ([], 0)


def test_a_resume_and_a_decision_from_outside_are_turned_away_but_a_new_use_of_the_id_is_not(
    store_folder, cli
):
    with recording_to() as recording:
        with trajectory.run("I am Dara Okafor", run_id="4471") as run:
            carrier = run.pause("approval")
        trajectory.flush()
        cli("forget", "4471", "--yes")
        trajectory.attach("4471").approval("refund", "denied", by="ops", message="Okafor again")
        with trajectory.run(resume=carrier) as run:
            run.finish("Sorry, Dara Okafor.")
        trajectory.flush()
        assert "Okafor" not in everything_in(store_folder)
        with trajectory.run("Another task", run_id="4471") as run:
            run.finish("Done.")
        assert recording.get(run).goal.task == "Another task"


@pytest.mark.parametrize("open_database", ["sqlite"], indirect=True)
def test_an_attribute_of_any_attempt_names_the_run(store, send, cli):
    send(attempt("shared", user="u1") + attempt("shared", age=60, user="u2"), attempt("other", user="u2"))
    cli("forget", "--where", "user=u1", "--yes")
    assert left(store)[0] == ["other"]


@pytest.mark.parametrize("open_database", ["sqlite"], indirect=True)
def test_a_repeated_copy_carries_erasures_into_its_target_and_undoes_none_made_there(store, cli, tmp_path):
    source = str(tmp_path / "source")
    with trajectory.open_store(source) as folder:
        ingest = Pipeline(folder, live=True).ingest
        ingest(Batch([s for name in ("here", "there", "held", "stub", "reused") for s in attempt(name)]))
        folder.label("there", {"note": "whisper"})
        cli("copy", source, store.settings.store)
        store.hold("held")
        store.label("reused", {"note": "whisper"})
        store.set_retention_policy(Policy(sample_successes=0, grace=0))
        assert prune(store).keys() == {"here", "stub"}
        forget(store, "there")
        cli("forget", "here", "held", "stub", "reused", "--yes", "--store", source)
        ingest(Batch(attempt("reused", age=-1)))

    assert "not erased: held" in cli("copy", source, store.settings.store, exit_code=1).stderr
    store.release("held")
    cli("copy", source, store.settings.store)

    assert left(store) == (["reused"], 1)
    assert store.get("reused").labels == {}
