import pytest

from otel_trajectory.model.record import PSEUDONYM


def is_found(redactor, sought, content):
    stored = {match["digest"] for match in PSEUDONYM.finditer(str(redactor.value(content)))}
    return any(all(part.digests & stored for part in form) for form in redactor.stored_forms(sought))


@pytest.mark.parametrize(
    ("international", "national"),
    [
        ("+44 7700 900123", "07700 900123"),
        ("+44 (0) 20 7946 0958", "020 7946 0958"),
        ("0049 171 5550134", "0171 5550134"),
        ("+33 6 12 34 56 78", "06 12 34 56 78"),
        ("+81 90-1234-5678", "090-1234-5678"),
        ("+7 916 123-45-67", "8 (916) 123-45-67"),
        ("+34 612 345 678", "612345678"),
        ("+1 415 555 0123", "(415) 555-0123"),
    ],
)
def test_a_phone_number_is_found_with_or_without_its_country_code(redactor, international, national):
    assert is_found(redactor, international, {"phone": national})
    assert is_found(redactor, national, {"phone": international})
    assert not is_found(redactor, international[:-1] + "0", {"phone": national})


def test_a_full_name_is_also_sought_in_parts(redactor):
    forms = redactor.stored_forms("Margaret A. Okafor")
    assert [[min(part.texts) for part in form] for form in forms] == [
        ["Margaret A. Okafor"],
        ["Margaret", "A.", "Okafor"],
        ["Margaret", "Okafor"],
    ]
