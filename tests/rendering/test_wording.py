from datetime import UTC, datetime, timedelta

import pytest

from otel_trajectory.model.trajectory import Error, Termination, Usage
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.changes import changed_stretches


@pytest.mark.parametrize(
    ("usd", "words"),
    [(None, "–"), (0, "$0.00"), (0.00265, "$0.0027"), (0.00004, "$0.000040"), (1234.5, "$1,234.50")],
)
def test_small_amounts_keep_their_digits_and_an_unknown_one_is_not_zero(usd, words):
    assert wording.money(usd) == words


def test_a_partial_cost_reads_as_a_lower_bound():
    assert wording.money(0.5, partial=True) == "≥$0.50"


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0.0002, "<1ms"),
        (0.34, "340ms"),
        (0.9999, "1.0s"),
        (59.99, "1m 00s"),
        (7800, "2h 10m"),
        (1e5, "1d 3h"),
    ],
)
def test_durations_round_into_the_next_unit(seconds, words):
    assert wording.duration(seconds) == words


def test_old_and_future_times_are_dates():
    now = datetime(2027, 1, 31, tzinfo=UTC)
    ages = [timedelta(seconds=5), timedelta(minutes=90), timedelta(days=30), timedelta(days=-1)]
    assert [wording.ago(now - age, now) for age in ages] == ["just now", "1h ago", "2027-01-01", "2027-02-01"]


@pytest.mark.parametrize(
    ("termination", "sentence"),
    [
        (None, "It is still running."),
        (Termination(reason="error", cause="KeyError", message="'id'"), "It failed with KeyError: 'id'"),
        (Termination(reason="budget_exhausted", cause="max_steps"), "It reached its limit of steps."),
        (Termination(reason="interrupted", cause="deploy"), "It was interrupted (deploy)."),
    ],
)
def test_a_termination_reads_as_a_sentence(termination, sentence):
    assert wording.termination_sentence(termination) == sentence


def test_only_known_token_counts_are_given():
    assert wording.tokens(Usage(input_tokens=1900, cached_input_tokens=600)) == "1,900 in (600 cached)"
    assert wording.tokens(Usage()) is None


def test_an_error_names_its_type_once():
    assert wording.error_text(Error(type="KeyError", message="KeyError: 'id'")) == "KeyError: 'id'"
    assert wording.error_text(Error(type="KeyError", message="'id'")) == "KeyError: 'id'"


@pytest.mark.parametrize("change", ["throughout", "sparse", "insertion"])
def test_the_start_of_a_long_change_is_marked_as_if_all_of_it_had_been_compared(change):
    words = [f"w{number}" for number in range(6000)]
    step = {"throughout": 3, "sparse": 900, "insertion": 10**6}[change]
    edited = [word if number % step else "other" for number, word in enumerate(words, 1)]
    edited[50:50] = ["more"] * 3000 * (change == "insertion")
    texts = " ".join(words), " ".join(edited)

    def shown(sides):
        return [[(letter, each.changed) for each in side for letter in each.text][:500] for side in sides]

    assert shown(changed_stretches(*texts, 40, 500)) == shown(changed_stretches(*texts, 40))
