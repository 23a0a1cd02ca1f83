"""A pseudonym does not break a replay."""

from datetime import date

import pytest
from pydantic import BaseModel, Field

import otel_trajectory as trajectory
from otel_trajectory.replaying.fake_values import FakeValues
from otel_trajectory.replaying.safety import ReplayStopped
from support.recording import recording_to
from support.replaying import case_from, record, replay_unchanged


class Customer(BaseModel):
    last_name: str
    email: str = Field(pattern=r"^\w+@[\w.]+$")
    phone: int
    date_of_birth: date
    postcode: str = Field(pattern=r"^\d{5}$")


@trajectory.tool
def find_customer(query: str) -> Customer:
    return Customer(
        last_name="Okafor",
        email="mia@example.org",
        phone=14155552671,
        date_of_birth="1990-04-25",
        postcode="94110",
    )


@trajectory.tool
def verify(note: str, phone: int, date_of_birth: date) -> bool:
    return True


def agent(task):
    customer = Customer.model_validate(find_customer(task.split()[-1]).model_dump())
    assert customer.date_of_birth.year < 2010 and customer.phone > 0
    note = f"Born {customer.date_of_birth:%d/%m/%Y}, of {customer.postcode}, at {customer.email}."
    trajectory.current_run().finish(str(verify(note, customer.phone, customer.date_of_birth)))


@pytest.fixture(params=["the key of production", "the key of somewhere else"])
def recorded(request, monkeypatch):
    with recording_to(key="the key of production"):
        recorded = record(agent, "Verify Okafor")
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", request.param)
    return recorded


def test_typed_values_are_made_up_and_map_back(recorded):
    assert not any(value in recorded.model_dump_json() for value in ("1990", "4155552671", "mia@", "94110"))
    replay_unchanged(recorded, agent)


def test_another_value_of_the_same_shape_is_not_taken_for_the_made_up_one(recorded):
    with pytest.raises(ReplayStopped, match="verify"), trajectory.replay(recorded):
        customer = find_customer(recorded.goal.task.split()[-1])
        verify("Born.", customer.phone + 1, customer.date_of_birth)


def test_a_name_that_the_task_has_in_plain_matches_its_later_pseudonym(recorded):
    def twice(task, second="Okafor"):
        return find_customer("Okafor"), find_customer(f"orders of {second}")

    with recording_to(key="the key of production"):
        recorded = record(twice, "Verify Okafor")
    recorded.goal.task = "Verify Okafor"  # as when the task is stored before any tool has run
    assert "[person_name" in recorded.steps[1].action.arguments["query"]
    with trajectory.replay(recorded):
        twice("")
    with pytest.raises(ReplayStopped), trajectory.replay(recorded):
        twice("", "Brandt")


def test_the_task_of_a_case_has_made_up_values_too(tmp_path):
    write = trajectory.tool(lambda to: "Sent.", name="write")

    def writing(task):
        (address,) = (word for word in task.split() if "@" in word)
        trajectory.current_run().finish(write(address))

    assert case_from(record(writing, "Write to mia@example.org now"), tmp_path / "cases.jsonl").replay(
        writing
    )


KINDS = "email phone card iban ssn cn_id id_number bank_account postcode street_address birth_date"
SHAPES = "birth_date_time birth_date_dmy birth_date_mdy birth_date_dotted birth_date_compact birth_date_text"


@pytest.mark.parametrize(
    "kind", [*KINDS.split(), *SHAPES.split(), "phone_int", "secret_int", "birth_date_compact_int"]
)
def test_different_pseudonyms_get_different_values_that_map_back(kind):
    fakes = FakeValues()
    pseudonyms = [f"[{kind}:00aa:{number * 9600:012x}]" for number in range(40)]
    values = [fakes.in_text(pseudonym) for pseudonym in pseudonyms]
    assert {type(value) for value in values} == {int if kind.endswith("_int") else str}
    assert not set(values) & set(pseudonyms)
    assert fakes.mapped_back([values, [f"({value})." for value in values]]) == [
        pseudonyms,
        [f"({p})." for p in pseudonyms],
    ]
