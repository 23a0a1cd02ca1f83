"""What labels say, and the one definition of a failed run."""

import pytest

from otel_trajectory.analysis.outcome import has_failed
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.model.labels import is_good, label_value
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.record import Feedback, Record
from otel_trajectory.model.trajectory import Label
from otel_trajectory.settings import Settings
from support.scripted_runs import Script
from support.spans import Telemetry, nanoseconds

FAILED_CHECK = [Verdict("run", "grounded", "fail", "A guess.")]
SAYS = {
    False: """outcome=fail outcome=false reward=0.0 Correctness=No tone=FAILED thumbs=down helpful=false
        score=0 user_feedback=-1 feedback=negative isHelpful=no thumbs_down=true hallucination=1
        not_helpful=true mood=👎""",
    True: "outcome=pass reward=1 resolved=true thumbs=up user_feedback=1 toxicity_score=0 complaint=no",
    None: """reviewed=false trend=down score=0.4 rating=1 risk_score=0 feedback_requested=false
        safe_mode=no 7=0""",
}


@pytest.mark.parametrize(("label", "good"), [(label, good) for good in SAYS for label in SAYS[good].split()])
def test_everyday_labels_need_no_flag(label, good):
    name, value = label.split("=")
    assert is_good(name, label_value(value)) is good


def test_a_typed_label_is_a_number_or_a_flag_only_where_nothing_is_lost():
    typed = ["0.8", "3", "true", "1.10", "007", "fail", "null", "1e999", ""]
    assert [label_value(text) for text in typed] == [
        0.8,
        3,
        True,
        "1.10",
        "007",
        "fail",
        "null",
        "1e999",
        None,
    ]


def labelled(*labels):
    t = Telemetry()
    t.model(t.run(), "Done")
    records = [
        Record("label", "", "", start=nanoseconds(60 + n), name=name, result=value, feedback=Feedback(**more))
        for n, (name, value, more) in enumerate(labels)
    ]
    return fold_records("run", [*records[::-1], *t.records()], now=0, settings=Settings())


def test_a_label_replaces_only_its_authors_earlier_one():
    run = labelled(
        ("outcome", "pass", {"by": "first"}),
        ("outcome", "pass", {"by": "second"}),
        ("outcome", "fail", {"by": "first", "comment": "Wrong order", "step": "1"}),
        ("score", 0.4, {"good": False}),
        ("score", None, {}),
    )
    assert [(label.by, label.good, label.step) for label in run.current_labels()] == [
        ("second", True, None),
        ("first", False, run.steps[0].id),
    ]
    assert (run.labels, len(run.feedback), run.feedback[3].good) == ({"outcome": "fail"}, 5, False)


@pytest.mark.parametrize(
    ("reason", "labels", "verdicts", "failed"),
    [
        ("goal_achieved", {}, [], False),
        ("interrupted", {}, [], False),
        ("error", {}, [], True),
        ("budget_exhausted", {"outcome": "pass"}, [], True),
        ("goal_achieved", {"thumbs": "down"}, [], True),
        ("goal_achieved", {}, FAILED_CHECK, True),
        ("goal_achieved", {"thumbs": "up"}, FAILED_CHECK, True),
        ("goal_achieved", {"outcome": "pass"}, FAILED_CHECK, False),
        (None, {"thumbs": "down"}, FAILED_CHECK, False),
    ],
)
def test_when_a_run_has_failed(reason, labels, verdicts, failed):
    assert has_failed(Script().stop(reason, labels=labels), verdicts) is failed


def test_a_result_is_wrong_if_any_reviewer_says_so():
    reviews = [Label(name="outcome", value=v, good=v, by=str(v)) for v in (False, True)]
    assert has_failed(Script().stop("goal_achieved", feedback=reviews))
