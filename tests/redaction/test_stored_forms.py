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


@pytest.mark.parametrize(
    ("sought", "content"),
    [
        ("margaret okafor", {"first_name": "Margaret", "last_name": "Okafor"}),
        ("Okafor", {"full_name": "Margaret A. Okafor"}),
        ("O'Brien", {"surname": "O’BRIEN"}),
        ("王小明", {"family_name": "王", "given_name": "小明"}),
        ("12 March 1984", {"dob": "1984-03-12"}),
        ("1984-03-12", {"dob": "12/03/1984"}),
        ("14 Harewood Terrace", {"home_address": "14 Harewood Terrace, Leeds"}),
        ("52998224725", {"cpf": "529.982.247-25"}),
    ],
)
def test_a_personal_field_is_found_however_it_is_asked_for(redactor, sought, content):
    assert is_found(redactor, sought, content)
    assert not is_found(redactor, "Margaret Thatcher", content)
