"""What a run had under a personal key goes from the rest of that run, and from no other."""

import json
import os
import re

import pytest

import otel_trajectory as trajectory
from otel_trajectory.model.record import PSEUDONYM, Feedback, Message, Record
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.redaction import known_values
from support.recording import recording_to
from support.store_files import everything_in

CUSTOMER = {
    "first_name": "May",
    "last_name": "Núñez",
    "dob": "1984-03-12",
    "street_address": "14 Harewood Terrace, Leeds",
    "passport_number": "C03005988",
    "phone": "612345678",
}


@pytest.fixture
def redactor(redactor_with):
    """With a key of its own, because all redactors with one key share what they know."""
    return redactor_with(os.urandom(16))


def kinds(value):
    return PSEUDONYM.sub(r"<\g<kind>>", json.dumps(value, ensure_ascii=False))


def result(redactor, value, run_id=None, trace_id="t"):
    return redactor.records([Record("tool", trace_id, "", run_id=run_id, result=value)])[0].result


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("Dear May Núñez, or NÚÑEZ's", "Dear <person_name> <person_name>, or <person_name>'s"),
        (json.dumps(["to\nNúñez"]), json.dumps(["to\n<person_name>"])),
        ("Born March 12, 1984 (1984-03-12).", "Born <birth_date_text> (<birth_date>)."),
        ("exports/Núñez_statement.pdf", "exports/<person_name>_statement.pdf"),
        ("Sent to 14 Harewood Terrace in Leeds", "Sent to <street_address> in Leeds"),
        ({"document": "C03005988", "n": 612345678}, {"document": "<id_number>", "n": "<phone_int>"}),
        ("May I book May 15? Mayor may_nunez_3 has 0.612345678", None),
    ],
)
def test_a_value_goes_wherever_it_stands_later_in_the_run(redactor, later, expected):
    result(redactor, CUSTOMER)
    assert kinds(result(redactor, later)) == kinds(expected or later)
    assert result(redactor, later, trace_id="another") == later


def test_a_name_has_the_same_pseudonyms_whole_in_parts_and_in_prose(redactor):
    stored = result(
        redactor, {"note": "Ana Souza", "full_name": "ANA SOUZA", "given_name": "Ana", "surname": "Souza"}
    )
    assert stored["note"] == stored["full_name"] == f"{stored['given_name']} {stored['surname']}"


def test_a_run_keeps_what_it_knows_across_its_traces(redactor):
    result(redactor, CUSTOMER, trace_id="first")
    result(redactor, None, run_id="4471", trace_id="first")
    result(redactor, None, run_id="4471", trace_id="second")
    assert kinds(result(redactor, "Núñez", trace_id="second")) == '"<person_name>"'


def test_spans_that_are_sent_on_lose_it_too(redactor):
    def span(text):
        return Span("t", "s", None, "span", 1, 2, {"output.value": text})

    first = redactor.batch(Batch([span("For Núñez"), span(json.dumps(CUSTOMER))])).spans[0]
    [later] = redactor.batch(Batch([span("For Núñez")])).spans
    assert kinds(first.attributes) == kinds(later.attributes) == '{"output.value": "For <person_name>"}'


def test_memory_is_bounded_and_keeps_the_latest(redactor, monkeypatch):
    monkeypatch.setattr(known_values, "MAX_SPELLINGS_IN_A_RUN", 20)
    result(redactor, [{"passport": f"C{number}"} for number in range(1000000, 1000100)])
    assert kinds(result(redactor, "C1000000 C1000099")) == '"C1000000 <id_number>"'


def test_a_release_and_a_reviewer_keep_their_names(redactor_with):
    redactor = redactor_with(
        detectors=[lambda text: [(*m.span(), "person") for m in re.finditer("Ana", text)]]
    )
    label = Record(
        "label", "t", "", release="2027.415.555.0123+4155550123", feedback=Feedback(True, "Ana", "Ana erred")
    )
    model = Record(
        "model", "t", "", parameters={"user": "a@example.com", "seed": 13800138000}, reply=Message("user")
    )
    stored, called = redactor.records([label, model])
    assert (stored.release, stored.feedback.by) == (label.release, "Ana")
    assert kinds([stored.feedback.comment, called.parameters]) == (
        '["<person> erred", {"user": "<email>", "seed": 13800138000}]'
    )


def test_a_recorded_run_stores_no_trace_of_the_customer(store_folder):
    lookup = trajectory.tool(lambda: CUSTOMER, name="lookup")
    with recording_to() as recording:
        with trajectory.run("Who is customer 7?") as run:
            lookup()
            trajectory.flush()
            run.finish("May Núñez of 14 Harewood Terrace.")
        stored = recording.get(run)
    assert kinds(stored.answer) == '"<person_name> <person_name> of <street_address>."'
    assert "Harewood" not in everything_in(store_folder) + "".join(span.to_json() for span in recording.spans)
