"""Runs that were stored under the released rules are still found."""

import pytest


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
