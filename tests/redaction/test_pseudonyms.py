import json
import subprocess
import sys
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_trajectory.model.record import PSEUDONYM, Record
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.redaction.values import TOO_DEEP, TOO_LARGE
from otel_trajectory.settings import Settings
from support import secrets

REDACTOR = Redactor(b"a key for the properties", Settings())
NAMES = ["password", "token", "api_key", "phone", "Cookie", "Authorization", "name", "value", "order", "密码"]
PIECES = [
    *NAMES,
    *(make(Random(seed)) for make in secrets.SHAPED.values() for seed in range(2)),
    *" \n\t\"'\\:=,.;&_-+@/[]{}()%是：\0",
    *(
        "hunter22",
        "Bearer ",
        " is ",
        "://",
        "\\n",
        "\\u0040",
        "%40",
        "12",
        "a",
        REDACTOR.text("a@example.com"),
    ),
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(NAMES) | texts, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(values)
def test_redacting_twice_changes_nothing(value):
    once = REDACTOR.value(value)
    assert REDACTOR.value(once) == once


@settings(max_examples=200)
@given(values)
def test_json_stays_json_and_is_redacted_like_its_value(value):
    assert json.loads(REDACTOR.text(json.dumps([value]))) == REDACTOR.value([value])


@settings(max_examples=400)
@given(texts)
def test_the_quick_look_at_a_whole_record_misses_nothing(text):
    clean = Record("tool", "", "")
    [_, record, _] = REDACTOR.records([clean, Record("tool", "", "", result=text), clean])
    assert record.result == REDACTOR.text(text)
    assert REDACTOR.value([text]) == [REDACTOR.text(text)]


def test_a_pseudonym_depends_on_the_value_and_the_key_and_names_the_key(redactor_with):
    first, again, other = redactor_with(), redactor_with(), redactor_with(b"another key altogether")
    ours, theirs = (PSEUDONYM.fullmatch(r.text("ana@example.com")) for r in (first, other))
    assert ours[0] == again.text("ana@example.com") != first.text("bob@example.com")
    assert (ours["key_id"], theirs["key_id"]) == (first.key_id, other.key_id)
    assert ours["key_id"] != theirs["key_id"]
    assert ours["digest"] != theirs["digest"]


@pytest.mark.parametrize(
    "spellings",
    [
        ["ana@example.com", "Ana@Example.COM", "ana%40example.com"],
        ["+1 415 555 0123", "(415) 555-0123", "415.555.0123"],
        ["+86 138 0013 8000", "13800138000"],
        ["GB82 WEST 1234 5698 7654 32", "GB82WEST12345698765432"],
    ],
)
def test_spellings_of_one_value_share_a_pseudonym(redactor, spellings):
    [pseudonym] = set(map(redactor.text, spellings))
    assert PSEUDONYM.fullmatch(pseudonym)["digest"] in redactor.stored_forms(spellings[0])[0][0].digests


def test_a_key_has_one_pseudonym_whether_its_shape_or_its_name_gave_it_away(redactor):
    key = secrets.api_key(Random(1))
    pseudonym = redactor.text(key)
    assert redactor.text(f"api_key={key} Bearer {key}") == f"api_key={pseudonym} Bearer {pseudonym}"
    assert redactor.value({"token": key}) == {"token": pseudonym}


@pytest.mark.parametrize("run_id", ["ticket/ana@example.com", "x" * 201, "two\nlines", "lone \ud800"])
def test_a_run_id_that_cannot_travel_becomes_a_digest(redactor, run_id):
    digest = redactor.run_id(run_id)
    assert digest.startswith("run-")
    assert (
        digest
        == redactor.run_id(digest)
        == redactor.records([Record("run", "", "", run_id=run_id)])[0].run_id
    )
    assert digest != redactor.run_id(run_id + "/2")


def test_an_ordinary_run_id_is_kept_and_one_redacted_on_its_way_agrees(redactor):
    assert redactor.run_id("订单-4471") == "订单-4471"
    assert redactor.run_id(redactor.text("ana@example.com")) == redactor.run_id("ana@example.com")


def test_what_json_cannot_hold_is_mended_or_marked(redactor):
    cycle = []
    cycle.append(cycle)
    mended = redactor.value(
        {"text": "a\ud800 ana@example.com", "huge": 10**5000, (1, 2): object(), "cycle": cycle}
    )
    assert mended["text"] == "a\ufffd " + redactor.text("ana@example.com")
    assert mended["huge"] == TOO_LARGE
    assert TOO_DEEP in msgspec.json.encode(mended).decode()


def test_building_a_redactor_does_not_load_the_patterns():
    program = """
import sys
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings
Redactor(b"key", Settings())
print("re2" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
