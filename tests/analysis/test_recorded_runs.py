"""The main patterns again, through the real SDK, the recording API, the redactor and the store."""

import asyncio
import signal
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import otel_trajectory as trajectory
from otel_trajectory.analysis.diff import Change
from support.recording import recording_to, run_python

ORDER = {"order_id": "A-17", "paid": 49.5, "email": "ann@example.com", "due": "2027-05-17"}


@trajectory.tool
def lookup_order(order_id):
    return ORDER


@trajectory.tool(irreversible=True)
def refund(order_id, amount):
    return "refunded"


@trajectory.tool
def search(query):
    if query == "down":
        raise ConnectionError("index offline; 312 documents were last seen")
    return []


@trajectory.tool(max_age=60)
def price(hours_old):
    trajectory.data_age(datetime.now(UTC) - timedelta(hours=hours_old))
    return 12


@pytest.fixture
def recording():
    with recording_to() as installed:
        yield installed


def alarms(run):
    verdicts = trajectory.check(run)
    return {verdict.check: verdict.verdict for verdict in verdicts if verdict.verdict != "pass"}


def support(answer, *work, **options):
    with trajectory.run("Refund order A-17", tools=[lookup_order, refund], **options) as run:
        for job in work:
            with trajectory.model_call("gpt-4o", provider="openai") as call:
                call.record(input_tokens=900, output_tokens=40)
            with suppress(ConnectionError):
                job()
        with trajectory.model_call("gpt-4o", provider="openai") as call:
            call.record(message=answer, input_tokens=900, output_tokens=40)
        run.finish(answer)
    return run


def look():
    lookup_order("A-17")


def pay():
    refund("A-17", 49.5)


def test_one_run_looked_it_up_and_one_guessed(recording):
    answer = "I refunded $49.50 and wrote to ann@example.com."
    looked, guessed = recording.get(support(answer, look, pay)), recording.get(support(answer))
    assert "ann@" not in looked.answer
    assert alarms(looked) == {}
    assert alarms(guessed) == {"grounded": "fail"}
    assert alarms(recording.get(support("I wrote to bob@example.com.", look))) == {"grounded": "fail"}
    assert trajectory.diff(looked, guessed).first_divergence.a.name == "lookup_order"
    assert not trajectory.diff(looked, recording.get(support(answer, look, pay)))


def test_a_budget_a_loop_and_an_overrun(recording):
    def judged(*work, **options):
        return alarms(recording.get(support("It is due on May 17.", *work, **options)))

    assert judged(look, budget=trajectory.Budget(steps=3, tokens=1880, cost_usd=0.01)) == {}
    assert judged(look, budget=trajectory.Budget(cost_usd=0.005)) == {"within_budget": "fail"}
    assert judged(*[look] * 5) == {"stopped_well": "fail"}
    assert judged(look, *(lambda n=n: search(f"page {n}") for n in range(15))) == {"stopped_well": "warn"}


def test_the_traps(recording):
    def judged(answer, *work):
        return alarms(recording.get(support(answer, look, *work)))

    def helper(query):
        with trajectory.run("Find recalls", agent="research") as subrun:
            with suppress(ConnectionError):
                search(query)
            subrun.finish("Nothing found.")

    assert judged("There are 312 documents.", lambda: search("down"))["error_as_evidence"] == "fail"
    assert judged("The search failed.", lambda: search("down")) == {}
    assert judged("All clear.", lambda: helper("down")) == {"silent_subagent_failure": "fail"}
    assert judged("All clear.", lambda: helper("recalls")) == {}
    assert judged("It is $12.", lambda: price(5)) == {"stale_data": "fail"}
    assert judged("It is $12.", lambda: price(0)) == {}


def test_a_denied_refund_and_an_approved_one(recording):
    def decided(decision):
        with trajectory.run("Refund order A-17") as first:
            look()
            first.approval("refund", decision="requested")
            first.pause("It needs approval")
        with trajectory.attach(first.run_id) as waiting:
            waiting.approval("refund", decision=decision, by="ops")
        return recording.get(support("Refunded.", pay, run_id=first.run_id))

    assert alarms(decided("granted")) == {}
    assert alarms(decided("denied")) == {"irreversible_justified": "fail"}


def test_a_refund_repeated_after_the_process_was_killed(recording):
    program = """
        trajectory.install()
        refund = trajectory.tool(lambda order_id, amount: "refunded", name="refund", irreversible=True)
        with trajectory.run("Refund order A-17", run_id="4471") as run:
            run.user("It was 49.50")
            refund("A-17", 49.5)
            trajectory.flush(60)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    run_python(program, status=-signal.SIGKILL)
    (verdict,) = trajectory.check(
        recording.get(support("Refunded.", pay, run_id="4471")), "irreversible_justified"
    )
    assert verdict.verdict == "fail"
    assert "done twice" in verdict.reason
    assert "attempts 1 and 2" in verdict.reason


def test_without_content_nothing_that_needs_it_passes_or_fails():
    with recording_to(keep_content=False) as recorded:
        run = recorded.get(support("I refunded $75.", look, look, look, look, pay, pay))
    needing_none = {"within_budget", "silent_subagent_failure"}
    assert alarms(run) == {v.check: "unknown" for v in trajectory.check(run) if v.check not in needing_none}


def test_concurrent_tools_and_subagents_in_another_order_are_no_difference(recording):
    @trajectory.tool
    async def stock(sku):
        await asyncio.sleep(0)
        return f"{sku} is in stock"

    async def helper(sku):
        async with trajectory.run(f"Price {sku}", agent="pricing") as subrun:
            subrun.finish(await stock(sku))

    async def agent(*skus):
        async with trajectory.run("Check the range") as run:
            await asyncio.gather(*map(stock, skus))
            await asyncio.gather(*map(helper, skus))
            run.finish("Checked.")
        return run

    a, b, c = (recording.get(asyncio.run(agent(*skus))) for skus in ("xyz", "zxy", "zxw"))
    assert not trajectory.diff(a, b)
    assert trajectory.diff(a, c).first_divergence.fields[0] == Change("arguments.sku", "y", "w")
