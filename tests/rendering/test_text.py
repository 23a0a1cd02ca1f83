import unicodedata

import click
from hypothesis import given
from hypothesis import strategies as st

from otel_trajectory.rendering import text
from otel_trajectory.rendering.text import Styled, paint, printable, shorten, table, width, wrap

ANY_TEXT = st.text(
    st.characters(exclude_categories=()) | st.sampled_from("\x1b\x9b\r\n\t 订\u0301❤\ufe0f\u200d")
)


def test_escapes_show_as_text_and_lines_stay_lines():
    assert printable("\x1b[2Jone\r\ntwo\rthree\u202e\ud800") == "\\x1b[2Jone\ntwo\\rthree\\u202e\\ud800"


@given(ANY_TEXT)
def test_no_control_character_survives(stored):
    shown = printable(stored)
    assert {c for c in shown if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")} <= {"\n", "\t"}


def test_markup_emoji_codes_and_addresses_stay_as_they_were_written():
    stored = "[bold red]x[/] :smile: \\[a] [link=http://x]1[/link]"
    assert paint(stored, "dim") == f"\x1b[2m{stored}\x1b[0m"
    assert table(["A"], [[stored]]).splitlines()[1] == stored
    assert list(wrap(stored, 80)) == [stored]


def test_an_emoji_of_several_characters_is_not_cut_from_a_column_that_fits_it():
    family = "👨\u200d👩\u200d👧"
    assert table(["A", "B"], [[family, "x"]]).splitlines()[1] == f"{family}  x"


def test_wide_characters_take_two_columns_and_combining_ones_none():
    assert [width("abc"), width("退款"), width("e\u0301")] == [3, 4, 1]
    assert shorten("请退还订单的款项", 8) == "请退还…"
    assert shorten("fits", 4) == "fits"


@given(ANY_TEXT, st.integers(2, 30))
def test_wrapping_keeps_every_character_within_the_width(stored, columns):
    lines = list(wrap(stored, columns))
    assert all(width(line) <= columns for line in lines)
    assert "".join("".join(lines).split()) == "".join(printable(stored).split())


def test_lines_break_at_spaces():
    assert list(wrap("refund order A-17 today", 12)) == ["refund order", "A-17 today"]


def test_a_table_aligns_wide_characters_and_numbers():
    rows = [["退款", "3", "a\nb"], [Styled("refund", "red"), "120", "\x1b[0m"]]
    assert click.unstyle(table(["AGENT", "STEPS", "TASK"], rows, right=["STEPS"])).splitlines() == [
        "AGENT   STEPS  TASK",
        "退款        3  a b",
        "refund    120  \\x1b[0m",
    ]


def test_the_flexible_column_gives_way_to_the_terminal(monkeypatch):
    monkeypatch.setattr(text, "terminal_width", lambda: 30)
    lines = click.unstyle(table(["TASK", "RUN"], [["word " * 20, "4471"]], flexible="TASK")).splitlines()
    assert lines[1] == "word word word word wor…  4471"


def test_optional_columns_go_in_order_and_only_as_needed(monkeypatch):
    monkeypatch.setattr(text, "terminal_width", lambda: 30)
    shown = table(
        ["TASK", "AGENT", "COST"],
        [["x" * 90, "support", "$0.10"]],
        flexible="TASK",
        optional=["AGENT", "COST"],
    )
    assert click.unstyle(shown).splitlines()[1] == "x" * 22 + "…  $0.10"
