"""What the numbering plans say about a phone number. They are loaded on first use, which takes a while."""

from __future__ import annotations

import re

_WRITTEN_NUMBER = re.compile(r"[+(]{0,2}\d(?:[ ()./-]{0,3}\d){6,16}")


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
