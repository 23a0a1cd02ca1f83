"""Runs that were stored under the released rules are still found."""

import pytest

import otel_trajectory as trajectory
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.record import Record
from support.spans import new_id


@pytest.mark.parametrize(
    ("value", "released"),
    [
        ("Ana@example.com", "[email:6648:866d41eb7f44]"),
        ("+44 20 7946 0958", "[phone:6648:e6cb535a1ca0]"),
        ("(415) 555-0123", "[phone:6648:9c62e5d936d9]"),
        ("4111 1111 1111 1111", "[card:6648:d9ea2779871d]"),
        ("GB82 WEST 1234 5698 7654 32", "[iban:6648:02e8359aa1d8]"),
        ("password=hunter2", "password=[secret:6648:0b59a5d401af]"),
    ],
)
def test_a_value_keeps_the_pseudonym_that_the_release_gave_it(redactor, value, released):
    assert redactor.text(value) == released


def test_a_filter_finds_an_attribute_that_the_release_redacted_differently():
    with trajectory.open_store() as store:

        def start(run_id, **attributes):
            return Record("run", new_id(32), new_id(), start=1, end=2, run_id=run_id, attributes=attributes)

        as_a_phone = store.redactor.text("18234567890")
        store.append([start("old", last_name="Okafor", build=as_a_phone), start("other", last_name="Li")])
        store.append(store.redactor.records([start("new", last_name="Okafor", build="18234567890")]))
        for where in ({"last_name": "Okafor"}, {"build": "18234567890"}):
            assert {run.run_id for run in store.summaries(RunFilter(where=where))} == {"old", "new"}


RELEASED_RUN_IDS = {
    "gh-18234567890": "run-299e81d28f78d8e5d51bcbaa",
    "ci/415-555-0123": "run-5cf1af5838c649cde50645f6",
    "x-4111111111111111003": "run-65a71260a2bea1457e3559ed",
    "deploy@web.example": "run-0770da984b510e36acd2d7e6",
    "a-18234567890-b-15520917364": "run-22297e0e2373d40ad70c9995",
    "ana@example.com/18234567890": "run-3d84856b80b2f6a91e4ae75e",
}


@pytest.mark.parametrize(("run_id", "released"), RELEASED_RUN_IDS.items())
def test_a_run_id_has_the_digest_that_the_release_gave_it_among_its_forms(redactor, run_id, released):
    assert released in redactor.run_id_forms(run_id)


def test_a_run_is_found_by_an_id_that_only_the_release_digested():
    digest = RELEASED_RUN_IDS["gh-18234567890"]
    with trajectory.open_store(key="the key of these tests") as store:
        store.append([Record("run", new_id(32), new_id(), start=1, end=2, run_id=digest)])
        assert store.get("gh-18234567890").run_id == store.resolve("gh-18234567890") == digest
