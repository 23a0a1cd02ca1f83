"""A run outlives its process: pauses, crashes, silence and redelivery."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import otel_trajectory as trajectory
from otel_trajectory import semconv
from otel_trajectory.analysis.calls import counts_as_step
from otel_trajectory.recording.runtime.recorder import recorders
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.store import accounts
from support.agents import CALL_COST, ask, kinds, lookup_order, run_span, stop, stored
from support.forking import run_python
from support.recording import eventually, recording_to, start_python
from support.scripted_http import scripted_server
from support.serving import serving

KEY = "a key that two hosts share"
TOKENS = {f"{scope}_token": f"a-long-enough-token-to-{scope}" for scope in ("write", "read", "change")}
PAUSE = """
    from support.agents import ask
    trajectory.install()

    class ApprovalRequired(Exception):
        __module__ = "pydantic_ai.exceptions"

    @trajectory.tool
    def refund(order_id):
        raise ApprovalRequired

    with trajectory.run("Refund A-17", run_id="4471", budget=trajectory.Budget(cost_usd=0.007)) as run:
        ask("refund")
        try:
            refund("A-17")
        except ApprovalRequired:
            run.approval("refund", "requested", call_id="call-refund")
            print(json.dumps(run.pause("Needs a person")))
"""
APPROVE = """
    trajectory.install()
    with trajectory.attach("4471") as run:
        run.approval("refund", "granted", by="ops", call_id="call-refund")
"""
RESUME_TWO_DAYS_LATER = """
    real_time = time.time_ns
    time.time_ns = lambda: real_time() + 2 * 86_400 * 10**9
    from support.agents import ask, refund
    trajectory.install()
    with trajectory.run(**json.loads(sys.argv[1])) as run:
        run.check_budget()
        refund("A-17")
        ask()
        try:
            run.check_budget()
        except trajectory.BudgetExhausted as error:
            print(error.cause)
"""


@pytest.mark.parametrize("source", ["carrier", "store"])
def test_a_pause_a_decision_and_a_resume_in_three_processes_are_one_run(source):
    carrier = json.loads(run_python(PAUSE))
    assert stop(stored("4471")) == ("interrupted", "awaiting_approval")
    run_python(APPROVE)
    assert len(stored("4471").attempts) == 1
    way = {"resume": carrier} if source == "carrier" else {"run_id": "4471"}

    assert run_python(RESUME_TWO_DAYS_LATER, json.dumps(way)) == "max_cost"

    run = stored("4471")
    assert [stop(attempt)[1] for attempt in run.attempts] == ["awaiting_approval", "max_cost"]
    assert [(step.action.name, step.status) for step in run.steps if step.kind == "tool"] == [
        ("refund", "ok")
    ]
    assert [step.decision for step in run.steps if step.kind == "approval"] == ["requested", "granted"]
    assert (run.goal.task, run.gaps) == ("Refund A-17", [])
    assert run.usage.cost_usd == pytest.approx(2 * CALL_COST)
    assert (run.ended_at - run.started_at).days == 2 and run.working_seconds < 600


@pytest.mark.parametrize("source", ["carrier", "store"])
def test_the_next_attempt_links_to_the_last_and_its_totals_go_on(recording, source):
    with trajectory.run("Task", run_id="4471") as run:
        ask()
        carrier = run.pause()
    first = run_span(recording)
    with trajectory.run(**{"resume": carrier} if source == "carrier" else {"run_id": "4471"}):
        ask()

    second = run_span(recording)
    assert [link.context.span_id for link in second.links] == [first.context.span_id]
    assert second.attributes[semconv.TOTAL_INPUT_TOKENS] == 2_000


def test_a_program_that_seeds_random_keeps_its_numbers_and_each_attempt_keeps_its_steps():
    program = """
        import random
        from support.agents import lookup_order
        trajectory.install()
        random.seed(0)
        with trajectory.run("Task", run_id="4471"):
            lookup_order("A-17")
        assert random.random() == random.Random(0).random()
    """
    run_python(program)
    run_python(program)

    assert [step.attempt for step in stored("4471").steps] == [1, 2]


def test_a_run_that_is_opened_again_has_a_next_attempt(recording):
    run = trajectory.run("Task")
    for _ in range(2):
        with run:
            ask()

    assert [step.attempt for step in recording.get(run).steps] == [1, 2]


def test_a_carrier_needs_no_store_and_holds_no_content(tmp_path):
    with (
        recording_to(store=tmp_path / "here"),
        trajectory.run("Secret", budget=trajectory.Budget(steps=1)) as run,
    ):
        ask()
        carrier = run.pause("Secret")

    assert "Secret" not in json.dumps(carrier)
    with recording_to(store=tmp_path / "there"), trajectory.run(resume=carrier) as resumed:
        assert resumed.run_id == run.run_id
        with pytest.raises(trajectory.BudgetExhausted):
            resumed.check_budget()


def test_a_carrier_that_names_no_run_is_reported_and_a_new_run_is_kept(recording, caplog):
    with trajectory.run("Task", resume={"baggage": "other=1"}) as run:
        pass

    assert recording.get(run).goal.task == "Task"
    assert "names no run" in caplog.text


@pytest.mark.parametrize("tokens", [{}, TOKENS], ids=["open", "write-only"])
def test_through_a_server_the_spend_is_looked_up(tmp_path, store_folder, tokens):
    with (
        serving(tmp_path / "server", key=KEY, **tokens) as server,
        recording_to(store=server.url, key=KEY, token=tokens.get("write_token")) as recording,
    ):
        for _ in range(2):
            recorders.active.accounts.clear()  # as in another process
            with trajectory.run("Mail ada@example.com", run_id="4471", budget=trajectory.Budget(steps=9)):
                lookup_order("A-17")
        run = stored("4471", store=server.url, token=tokens.get("read_token"))

    assert (len(run.attempts), kinds(run), [gap.kind for gap in run.gaps]) == (2, ["tool", "tool"], [])
    assert run_span(recording).attributes[semconv.TOTAL_STEPS] == 2
    assert "ada@" not in run.goal.task and not store_folder.exists()


def test_a_killed_process_leaves_its_goal_and_steps_and_reads_as_abandoned():
    program = """
        from support.agents import ask, lookup_order
        trajectory.install()
        with trajectory.run("Refund A-17", run_id="4471"):
            ask("lookup_order")
            lookup_order("A-17")
            sys.stdin.read()
    """
    with start_python(program) as process:
        try:
            eventually(lambda: [step.status for step in stored("4471").steps] == ["ok", "ok"])
            assert stop(stored("4471")) is None
        finally:
            process.kill()

    eventually(lambda: stop(stored("4471", abandoned_after=0.1)) == ("error", "abandoned"))
    assert stored("4471").goal.task == "Refund A-17"


def test_a_tool_that_outlasts_the_limit_on_silence_does_not_read_as_abandoned():
    limit = 0.6
    with recording_to(abandoned_after=limit), trajectory.run("Task", run_id="4471"), trajectory.run("Sub"):
        time.sleep(limit)

        def is_alive():
            run = stored("4471", abandoned_after=limit)
            return (stop(run), stop(run.steps[0].run)) == (None, None)

        eventually(is_alive)


def test_a_redelivered_task_shows_as_an_attempt_that_overlaps_the_first(recording):
    both_working = threading.Barrier(2, timeout=60)

    def work():
        with trajectory.run("Task", run_id="4471") as run:
            both_working.wait()
            lookup_order("A-17")
            run.finish()

    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(work), pool.submit(work)]:
            future.result()

    attempts = recording.get("4471").attempts
    assert [(stop(attempt)[0], attempt.overlaps) for attempt in attempts] == [
        ("goal_achieved", []),
        ("goal_achieved", [1]),
    ]


def test_where_no_store_can_tell_a_budget_holds_within_the_process_and_is_a_gap():
    collector = scripted_server(lambda request: (200 if request.path.startswith("/v1/") else 404, {}, b""))
    with collector as running, recording_to(store=running.url, key=KEY) as recording:
        for _ in range(3):
            with (
                suppress(trajectory.BudgetExhausted),
                trajectory.run("Task", run_id="4471", budget=trajectory.Budget(steps=5)) as run,
            ):
                while True:
                    run.check_budget(), lookup_order("A-17")

    [folded] = trajectory.fold(recording.spans)
    assert (len(folded.steps), [gap.kind for gap in folded.gaps]) == (5, ["budget_unknown"])


def test_a_reused_id_is_counted_whole_without_reading_its_past_again(recording, monkeypatch):
    read = []
    monkeypatch.setattr(accounts, "unpack", lambda chunks: read.append(len(r := unpack(chunks))) or r)
    for number in range(30):
        with trajectory.run(f"Task {number}", run_id="None"):
            lookup_order("A-17")

    assert run_span(recording).attributes[semconv.TOTAL_STEPS] == 30
    assert set(read[accounts.MANY_ATTEMPTS :]) == {read[0]}


def test_a_cost_budget_holds_for_an_unpriced_model_across_attempts_and_shows_no_cost(recording):
    calls = 0
    for _ in range(3):
        budget = trajectory.Budget(cost_usd=0.1)
        with (
            suppress(trajectory.BudgetExhausted),
            trajectory.run("Task", run_id="4471", budget=budget) as run,
        ):
            for _ in range(3):
                run.check_budget(), ask(model="prod-deployment")
                calls += 1

    assert calls == 5  # each counts as $0.0225
    assert (stop(recording.get(run)), recording.get(run).usage.cost_usd) == (
        ("budget_exhausted", "max_cost"),
        None,
    )


def test_a_call_with_no_span_counts_though_its_result_comes_in_the_next_attempt(recording):
    history = [{"role": "user", "content": "Hi"}]
    for number in range(14):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        with trajectory.run("Task", run_id="4471") as run, trajectory.model_call("m", messages=history) as m:
            m.record(None, tool_calls=[call])
        result = {"role": "tool", "tool_call_id": call["id"], "content": "Found."}
        history = [*history, {"role": "assistant", "tool_calls": [call]}, result]
        stored = recording.get(run)

    spent = accounts.Accounts(trajectory.open_store()).of("4471").spent
    assert spent.steps == sum(map(counts_as_step, stored.walk())) == 28
