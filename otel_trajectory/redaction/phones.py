"""What the numbering plans say about a phone number. They are loaded on first use, which takes a while."""

from __future__ import annotations

import functools
import re

_NOT_DIGITS = re.compile(r"\D+")
_WRITTEN_NUMBER = re.compile(r"[+(]{0,2}\d(?:[ ()./-]{0,3}\d){6,16}")
# South Korea, Japan, Brazil, Russia, Australia, Germany, Britain, India, Switzerland, Turkey, Indonesia
_COUNTRY_CODES = (82, 81, 55, 7, 61, 49, 44, 91, 41, 90, 62)


def is_possible(international: str) -> bool:
    """Whether a number that starts with `+` has a country's code, and a length that the country uses."""
    digits = _NOT_DIGITS.sub("", international)
    for size in (1, 2, 3):
        if lengths := _lengths(digits[:size]):
            return len(digits) - size in lengths or len(digits[size:].removeprefix("0")) in lengths
    return False


@functools.cache
def _lengths(country_code: str) -> frozenset[int]:
    """The lengths of a country's numbers. Parsing each number would take ten times as long."""
    import phonenumbers

    region = phonenumbers.region_code_for_country_code(code := int(country_code))
    plan = phonenumbers.PhoneMetadata.metadata_for_region_or_calling_code(code, region)
    numbers = plan and plan.general_desc
    return frozenset((*numbers.possible_length, *numbers.possible_length_local_only) if numbers else ())


@functools.lru_cache(maxsize=256)
def is_national(text: str) -> bool:
    """Whether it is a valid number of one of the larger countries, in the groups that are usual there."""
    import phonenumbers

    groups = re.findall(r"\d+", text)
    digits = int("".join(groups[1:] if groups[0] == "8" else groups))  # without its trunk prefix
    for code in _COUNTRY_CODES:
        number = phonenumbers.PhoneNumber(code, digits)
        usual = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
        if re.findall(r"\d+", usual) == groups and phonenumbers.is_valid_number(number):
            return True
    return False


def spellings(text: str) -> set[str]:
    """The number with and without its country code, or nothing if the text is no phone number.

    One that is given without a code gets that of each country in which it is possible.
    """
    if not _WRITTEN_NUMBER.fullmatch(text):
        return set()
    import phonenumbers

    text = re.sub(r"\A\(?00", "+", text)
    found = set()
    for region in ("ZZ",) if "+" in text else phonenumbers.SUPPORTED_REGIONS:
        try:
            number = phonenumbers.parse(text, region)
        except phonenumbers.NumberParseException:
            continue
        if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
            continue
        code, digits = number.country_code, phonenumbers.national_significant_number(number)
        found |= {digits, f"+{code}{digits}", f"00{code}{digits}", f"+{code} (0){digits}"}
        if "+" in text:
            country = phonenumbers.region_code_for_country_code(code or 0)
            found.add((phonenumbers.ndd_prefix_for_region(country, True) or "") + digits)
            layouts = phonenumbers.PhoneNumberFormat.NATIONAL, phonenumbers.PhoneNumberFormat.INTERNATIONAL
            found.update(phonenumbers.format_number(number, layout) for layout in layouts)
    return found
