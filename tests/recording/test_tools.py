"""`tool` changes nothing about a function, and records whatever it is given or gives."""

import asyncio
import dataclasses
import enum
import functools
import inspect
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import otel_trajectory as trajectory
from otel_trajectory.model.json_values import to_json
from otel_trajectory.recording import values
from otel_trajectory.recording.tool_spec import is_wrapped
from otel_trajectory.recording.values import plain
from support.agents import stored


def plain_function(a: int, /, b: str = "b", *more, c=None, **rest) -> list:
    """Doc."""
    return [a]


async def coroutine(a):
    await asyncio.sleep(0)
    return [a]


def generator(a):
    yield a


async def async_generator(a):
    await asyncio.sleep(0)
    yield a


async def collect(items):
    return [item async for item in items]


@pytest.mark.parametrize(
    ("function", "use"),
    [
        (plain_function, list),
        (coroutine, asyncio.run),
        (generator, list),
        (async_generator, lambda items: asyncio.run(collect(items))),
    ],
)
def test_a_function_of_any_form_keeps_its_form_and_signature_and_is_recorded(recording, function, use):
    wrapped = trajectory.tool(function)
    with trajectory.run("Task") as run:
        assert use(wrapped(1)) == [1]

    assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(function), function.__doc__)
    for is_form in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        assert is_form(wrapped) == is_form(function)
    (step,) = recording.get(run).steps
    assert (step.action.name, step.action.arguments) == (function.__name__, {"a": 1})
    assert (step.status, step.observation.content) == ("ok", [1])


def test_arguments_are_named_as_given_without_self_or_what_is_ignored(recording):
    class Orders:
        @trajectory.tool(name="find", ignore=["db"])
        def method(self, db, spec, *more, unused=1, **rest):
            return None

    with trajectory.run("Task") as run:
        Orders().method(object(), "A-17", 2, function="f")

    (step,) = recording.get(run).steps
    assert (step.action.name, step.action.arguments) == (
        "find",
        {"spec": "A-17", "more": [2], "function": "f"},
    )


def test_an_error_is_recorded_and_raised_unchanged_and_a_repeat_is_a_retry(recording):
    outcomes = [ConnectionError("refused"), "123"]

    @trajectory.tool
    def track(order_id):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    with trajectory.run("Task") as run:
        with pytest.raises(ConnectionError, match="refused"):
            track("A-17")
        track("A-17")
        with pytest.raises(TypeError, match="order_id"):
            track()

    failed, retried, miscalled = recording.get(run).steps
    assert (failed.status, failed.error.type, failed.error.message) == (
        "failed",
        "ConnectionError",
        "refused",
    )
    assert (retried.retry_of, retried.observation.content) == (failed.id, "123")
    assert miscalled.error.type == "TypeError"


def test_an_irreversible_call_is_in_the_store_before_it_runs(recording):
    @trajectory.tool(irreversible=True)
    def pay(order_id):
        (step,) = stored(trajectory.current_run().run_id).steps
        return step.status, step.action.arguments, step.action.irreversible

    with trajectory.run("Task") as run:
        assert stored(run.run_id).goal.task == "Task"
        assert pay("A-17") == ("unfinished", {"order_id": "A-17"}, True)

    assert [step.status for step in recording.get(run).steps] == ["ok"]


def test_a_generator_passes_on_what_is_sent_and_thrown_and_may_be_left_early(recording):
    @trajectory.tool
    def talk():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"

    with trajectory.run("Task") as run:
        talking = talk()
        assert [next(talking), talking.send("sent"), talking.throw(KeyError())] == ["first", "sent", "caught"]
        talking.close()

    (step,) = recording.get(run).steps
    assert (step.status, step.observation.content) == ("ok", ["first", "sent", "caught"])


def test_an_async_function_behind_a_plain_decorator_is_recorded_to_its_end(recording):
    hidden = trajectory.tool(functools.wraps(coroutine)(lambda a: coroutine(a)))
    with trajectory.run("Task") as run:
        assert asyncio.run(hidden(1)) == [1]

    assert recording.get(run).steps[0].observation.content == [1]


def test_a_tool_can_say_how_old_its_data_is(recording):
    checked = datetime(2026, 3, 1, 9, 30, tzinfo=UTC)

    @trajectory.tool(max_age=60)
    def stock():
        with recording.tracer.start_as_current_span("query"):
            trajectory.data_age(checked)
        return 3

    with trajectory.run("Task") as run:
        stock()

    observation = recording.get(run).steps[0].observation
    assert (observation.as_of, observation.max_age_seconds) == (checked, 60)


def test_wrapped_tools_can_be_told_by_function_or_name():
    assert is_wrapped("lookup_order")
    assert not is_wrapped("never_wrapped")
    with pytest.raises(trajectory.TrajectoryError, match="needs a function"):
        trajectory.tool("lookup_order")


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Parcel:
    sent: date
    colour: Colour


class Order(pydantic.BaseModel):
    total: Decimal
    key: pydantic.SecretStr


class Hostile:
    def __repr__(self):
        raise RuntimeError

    def __eq__(self, other):
        raise RuntimeError


class LazyProxy:
    @property
    def __class__(self):
        raise RuntimeError("Working outside of a request")


def cycle():
    items = [1]
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        (b"\xff\x00", "[application/octet-stream, 2 bytes, sha256:ea5dbf9596d187e9]"),
        ([float("nan"), float("-inf")], ["nan", "-inf"]),
        (2**70, "1180591620717411303424"),
        (1 << 20_000, "[cut: an integer of 20001 bits]"),
        ({"lone \ud800": "好\udfff"}, {"lone \ufffd": "好\ufffd"}),
        (cycle(), [1, "[cut: contains itself]"]),
        ({1: {"b", "a"}, (2, 3): None}, {"1": ["a", "b"], "[2,3]": None}),
        (Parcel(date(2026, 3, 1), Colour.RED), {"sent": "2026-03-01", "colour": "red"}),
        (Order(total="1.50", key="hunter2"), {"total": "1.50", "key": "SecretStr('**********')"}),
        (Hostile(), "<Hostile>"),
        pytest.param(LazyProxy(), "<LazyProxy>", id="LazyProxy"),
        (object(), "<object object>"),
        ('{"looks": "like JSON"}', '{"looks": "like JSON"}'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_is_recorded_and_can_be_exported(recording, caplog, value, recorded):
    echo = trajectory.tool(lambda value: value)
    with trajectory.run("Task") as run:
        assert echo(value) is value

    (step,) = recording.get(run).steps
    assert (step.action.arguments, step.observation.content) == ({"value": recorded}, recorded)
    encode_spans(recording.spans).SerializeToString()
    assert not caplog.records


def test_an_iterator_is_not_consumed_and_later_changes_are_not_recorded(recording):
    @trajectory.tool
    def change(items, numbers):
        items.append("during")
        return items, numbers

    with trajectory.run("Task") as run:
        items, numbers = change(["before"], (number for number in range(3)))
        items.append("after")

    assert list(numbers) == [0, 1, 2]
    (step,) = recording.get(run).steps
    assert (step.action.arguments["items"], step.observation.content[0]) == (["before"], ["before", "during"])


def test_past_the_limits_the_cut_is_marked_and_the_work_is_bounded():
    deep, wide = [], ["leaf"]
    for _ in range(100_000):
        deep = [deep]
    for _ in range(60):
        wide = [wide, wide]

    assert "[cut: nested too deeply]" in to_json(plain(deep))
    assert len(to_json(plain(wide))) < 20 * values.MAX_ITEMS
    assert plain([0] * (values.MAX_ITEMS + 9))[-1] == "[cut: 10 more items]"
    long = plain("a " * (values.MAX_CHARACTERS // 2 - 5) + "sk-half-of-a-secret-" * 9)
    assert long.endswith("a a [cut: 181 more characters]")


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats()
        | st.binary()
        | st.dates()
        | st.decimals()
        | st.text(st.characters(exclude_categories=())),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
    )
)
def test_a_copy_is_strict_json_and_copying_it_again_changes_nothing(value):
    copy = plain(value)
    assert json.loads(to_json(copy)) == copy == plain(copy)


def test_an_argument_that_is_only_named_like_a_frameworks_context_is_recorded(recording):
    def own_class(module, name):
        return type(name, (), {"__module__": module, "__repr__": lambda self: name})()

    @trajectory.tool
    def assign(agent, context, dose: "InjectedDose", shelf: "ToolContext"):  # noqa: F821
        pass

    with trajectory.run("Task") as run:
        assign(own_class("agents.models", "Agent"), own_class("workflows", "Context"), 5, "top")

    expected = {"agent": "Agent", "context": "Context", "dose": 5, "shelf": "top"}
    assert recording.get(run).steps[0].action.arguments == expected
