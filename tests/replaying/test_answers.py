"""Tools and models answer from the recording."""

import asyncio
import dataclasses
import itertools
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

import otel_trajectory as trajectory
from otel_trajectory.model.trajectory import Observation
from otel_trajectory.replaying.safety import ReplayRefused, ReplayStopped
from support.recording import recording_to, run_python
from support.replaying import (
    TASK,
    find_order,
    pay_back,
    ran,
    record,
    replay_unchanged,
    support,
    support_in_a_run,
)


class Order(BaseModel):
    total: Decimal
    placed: date
    gift: bool = False


@dataclasses.dataclass
class Parcel:
    size: tuple[int, int]


class CarrierDown(Exception):
    def __init__(self, carrier, status):
        super().__init__(f"{carrier} answered {status}")


@pytest.mark.parametrize("agent", [support, support_in_a_run])
def test_a_replay_needs_no_install_and_writes_nothing(agent, store_folder):
    recorded = record(agent, own_run=agent is support_in_a_run)
    assert replay_unchanged(recorded, agent) == "Paid back A-17."
    assert not store_folder.exists()


@pytest.mark.parametrize("agent", [support, support_in_a_run])
def test_a_replay_is_stored_as_one_run_apart_from_production(agent, recording):
    support_in_a_run(TASK)
    recorded = recording.get("4471")
    with trajectory.replay(recorded) as replayed:
        recording.tracer.start_span("read the configuration").end()
        agent(recorded.goal.task)
    stored = recording.get(replayed.trajectory)
    assert (stored.replay_of, stored.started_by_run, len(stored.attempts)) == ("4471", None, 1)
    assert not trajectory.diff(recorded, stored)
    assert recording.runs() == [recorded]
    with trajectory.open_store() as store:
        assert [run.run_id for run in store.find(replays=True)] == [stored.run_id]


def test_the_same_call_gets_its_results_in_order_and_no_more_of_them():
    numbers = itertools.count(1)
    poll = trajectory.tool(lambda: next(numbers), name="poll")
    recorded = record(lambda task: [poll(), poll()])
    assert replay_unchanged(recorded, lambda task: [poll(), poll()]) == [1, 2]
    with pytest.raises(ReplayStopped, match="already given"), trajectory.replay(recorded):
        [poll(), poll(), poll()]


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Order, Order(total=Decimal("4.20"), placed=date(2027, 1, 2))),
        (list[Parcel] | None, [Parcel((1, 2))]),
        (set[int], {1, 2}),
        (str, '{"looks": "like JSON"}'),
        (str, "42"),
        (dict, {"error": "No such order"}),
        (None, None),
    ],
)
def test_a_result_has_its_declared_type(hint, value):
    @trajectory.tool
    def fetch() -> hint:
        return value

    assert replay_unchanged(record(lambda task: fetch()), lambda task: fetch()) == value


@pytest.mark.parametrize(
    "error",
    [KeyError("A-17"), TimeoutError("slow"), CarrierDown("PX", 503), ExceptionGroup("all", [OSError()])],
    ids=repr,
)
def test_a_recorded_error_is_raised_again(error):
    @trajectory.tool
    def track():
        raise error

    def agent(task):
        try:
            track()
        except type(error) as caught:
            return caught

    caught = replay_unchanged(record(agent), agent)
    assert caught is not error
    assert str(caught) == str(error)


def test_async_parallel_and_generator_tools_answer():
    @trajectory.tool
    async def weigh(pending: int) -> int:
        ran.append("weigh")
        await asyncio.sleep(0.01 * (3 - pending))
        return pending * 10

    @trajectory.tool
    def pages() -> Iterator[Parcel]:
        ran.append("pages")
        yield Parcel((1, 2))

    @trajectory.tool
    async def ticks() -> AsyncIterator[date]:
        ran.append("ticks")
        yield date(2027, 1, 2)

    async def agent():
        return await asyncio.gather(*map(weigh, range(3))), list(pages()), [tick async for tick in ticks()]

    async def replaying():
        async with trajectory.replay(recorded) as replayed:
            return await agent(), replayed

    recorded = record(lambda task: asyncio.run(agent()))
    answers, replayed = asyncio.run(replaying())
    assert (answers, ran) == (([0, 10, 20], [Parcel((1, 2))], [date(2027, 1, 2)]), [])
    assert not trajectory.diff(recorded, replayed.trajectory)


def test_arguments_match_as_the_function_receives_them():
    @trajectory.tool
    def quote(order: Order, copies: int = 1):
        return "quoted"

    recorded = record(lambda task: quote({"total": "4.20", "placed": "2027-01-02"}))
    with trajectory.replay(recorded):
        assert quote(Order(total=Decimal("4.20"), placed=date(2027, 1, 2)), copies=1) == "quoted"


@pytest.mark.parametrize("own_run", [False, True])
def test_an_agent_that_only_delegates_has_its_sub_runs_replayed(own_run):
    def orchestrate(task):
        for order_id in ("A-17", "B-2"):
            with trajectory.run(f"Handle {order_id}", agent="clerk"):
                support(task, order_id)

    agent = trajectory.run(agent="lead")(orchestrate) if own_run else orchestrate
    replay_unchanged(record(agent, own_run=own_run), agent)


def test_a_tool_with_a_sub_agent_inside_runs_only_when_entered():
    entered = []

    @trajectory.tool
    def ask_clerk(question: str) -> str:
        entered.append(question)
        with trajectory.run(question, agent="clerk"):
            return support(question)

    recorded = record(ask_clerk)
    replay_unchanged(recorded, ask_clerk)
    assert len(entered) == 1
    replay_unchanged(recorded, ask_clerk, enter=[ask_clerk])
    assert len(entered) == 2


@trajectory.tool
def find_customer(email: str) -> dict:
    return {"email": email, "tier": len(email)}


@pytest.fixture
def customers():
    with recording_to(key="the key of production"):
        return record(lambda task: [find_customer(f"{name}@example.com") for name in ("al", "bea", "al")])


def test_with_the_key_a_raw_value_matches_its_own_pseudonym_alone(customers, monkeypatch):
    assert "example.com" not in customers.model_dump_json()
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", "the key of production")
    with pytest.raises(ReplayStopped) as stop, trajectory.replay(customers):
        assert find_customer("bea@example.com") == {"email": "bea@example.com", "tier": 15}
        find_customer("stranger@example.com")
    assert "stranger" not in str(stop.value)


def test_without_the_key_a_pseudonym_binds_to_the_first_value_of_its_kind(customers):
    def agent(task, names=("x", "y", "x")):
        return [find_customer(f"{name}@example.org")["tier"] for name in names]

    assert replay_unchanged(customers, agent) == [14, 15, 14]
    with pytest.raises(ReplayStopped), trajectory.replay(customers):
        agent(TASK, "xyz")


def test_a_pseudonym_that_the_agent_passes_on_matches_itself():
    def agent(task):
        return find_customer(task.split()[-1])["tier"]

    assert replay_unchanged(record(agent, "Look up al@example.com"), agent) == 14


def test_model_replies_reproduce_a_failure_offline():
    def agent(task):
        with pytest.raises(TimeoutError), trajectory.model_call("gpt-4o"):
            ran.append("model")
            raise TimeoutError("overloaded")
        with trajectory.model_call("gpt-4o") as call:
            reply = call.replayed
            if reply is None:
                ran.append("model")
                reply = {"tool_calls": [{"id": "1", "name": "find_order", "arguments": {"order_id": "A-17"}}]}
                call.record(**reply, input_tokens=900, output_tokens=40)
        find_order(**reply["tool_calls"][0]["arguments"])
        trajectory.current_run().fail("It gave up.")

    recorded = record(agent)
    replay_unchanged(recorded, agent, model_replies=True)
    with (
        pytest.raises(ReplayStopped, match="no more replies"),
        trajectory.replay(recorded, model_replies=True),
    ):
        agent(TASK)
        with trajectory.model_call("gpt-4o"):
            pass


def test_an_observation_can_be_overridden_by_number_or_by_name():
    recorded = record(support)
    with trajectory.replay(
        recorded, override={1: {"total": 7}, "pay_back": TimeoutError("slow")}
    ) as replayed:
        assert find_order("A-17") == {"total": 7}
        with pytest.raises(TimeoutError):
            pay_back("A-17")
    assert [step.status for step in replayed.trajectory.steps] == ["ok", "failed"]
    with pytest.raises(ReplayRefused, match=r"1 \(find_order\), 2 \(pay_back\)"):
        trajectory.replay(recorded, override={3: None})


def test_data_is_as_old_as_it_was_unless_it_is_made_fresh():
    @trajectory.tool(max_age=60)
    def stock() -> int:
        trajectory.data_age(datetime.now(UTC) - timedelta(hours=1))
        return 3

    def age_in_hours(**options):
        with trajectory.replay(recorded, **options) as replayed:
            stock()
        (step,) = replayed.trajectory.steps
        return round((step.ended_at - step.observation.as_of) / timedelta(hours=1))

    recorded = record(lambda task: stock())
    recorded.steps[0].ended_at -= timedelta(days=30)
    recorded.steps[0].observation.as_of -= timedelta(days=30)
    assert age_in_hours() == 1
    assert age_in_hours(override={"stock": Observation(content=0, as_of=datetime.now(UTC))}) == 0


def test_a_pause_and_its_resumption_replay_as_two_attempts_of_one_run():
    def agent(task):
        with trajectory.run(task, run_id="4471") as run:
            find_order("A-17")
            carrier = run.pause("It needs approval.")
        with trajectory.attach("4471") as outside:
            outside.approval("pay_back", "granted")
        with trajectory.run(resume=carrier) as run:
            run.finish(pay_back("A-17"))

    recorded = record(agent, own_run=True)
    assert len(recorded.attempts) == 2
    replay_unchanged(recorded, agent)


def test_what_a_tool_recorded_inside_itself_stays_with_the_call_that_did():
    @trajectory.tool
    def price(item: str) -> int:
        ran.append("price")
        if item == "cached":
            trajectory.current_run().cache_hit("prices", 5)
        elif item == "delegated":
            with trajectory.run("Find a price"):
                find_order("A-17")
        return 5

    def agent(task):
        return [price(item) for item in ("plain", "cached", "delegated")]

    recorded = record(agent)
    assert [step.kind for step in recorded.steps] == ["tool", "tool", "cache_hit", "delegation"]
    replay_unchanged(recorded, agent)


def test_an_agent_may_call_install_for_the_first_time_inside_a_replay():
    program = """
        from support.replaying import ran, record, support_in_a_run
        recorded = record(support_in_a_run, own_run=True)
        with trajectory.replay(recorded) as replayed:
            trajectory.install()
            support_in_a_run(recorded.goal.task)
        stored = trajectory.open_store().get(replayed.trajectory.run_id)
        print(ran, bool(trajectory.diff(recorded, replayed.trajectory)), stored.replay_of)
    """
    assert run_python(program) == "[] False 4471"


def test_the_trajectory_so_far_can_be_read_inside_the_block():
    recorded = record(support_in_a_run, own_run=True)
    with trajectory.replay(recorded) as replayed:
        support_in_a_run(TASK)
        assert not trajectory.diff(recorded, replayed.trajectory)


def test_a_call_that_its_caller_timed_out_is_timed_out_again():
    @trajectory.tool
    async def hang():
        ran.append("hang")
        await asyncio.Event().wait()

    async def patient():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hang(), 0.05)

    replay_unchanged(record(lambda task: asyncio.run(patient())), lambda task: asyncio.run(patient()))


def test_an_error_names_the_value_that_the_agent_passed():
    @trajectory.tool
    def invite(email):
        raise LookupError(f"No account for {email}")

    def agent(task):
        with pytest.raises(LookupError, match=r"for al@example\.com"):
            invite("al@example.com")

    replay_unchanged(record(agent), agent)


def test_a_call_made_inside_another_tool_does_not_answer_the_agents_own():
    numbers = itertools.count()
    draw = trajectory.tool(lambda: next(numbers), name="draw")
    pair = trajectory.tool(lambda: [draw(), draw()], name="pair")
    hand = trajectory.tool(lambda: [pair(), draw()], name="hand")

    def agent(task):
        return hand(), draw(), pair()

    recorded = record(agent)
    assert replay_unchanged(recorded, agent) == ([[0, 1], 2], 3, [4, 5])
    assert replay_unchanged(recorded, agent, enter="hand") == ([[0, 1], 2], 3, [4, 5])
    assert next(numbers) == 6


def test_a_call_that_failed_by_its_result_returns_that_and_is_failed_again(recording):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "book_seat",
        "gen_ai.tool.call.arguments": "{}",
        "gen_ai.tool.call.result": "Error: the flight is full",
    }
    recorded = record(lambda task: recording.tracer.start_span("execute_tool", attributes=attributes).end())
    book_seat = trajectory.tool(lambda: ran.append("book_seat"), name="book_seat")

    assert recorded.steps[0].status == "failed"
    assert replay_unchanged(recorded, lambda task: book_seat()) == "Error: the flight is full"
