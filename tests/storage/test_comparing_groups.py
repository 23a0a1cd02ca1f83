"""Groups are compared from their summaries, on either engine."""

import time

import pytest

from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.trajectory import Judgement
from support.releases import TIMEOUT, release_run, two_releases


def test_a_worse_release_is_found_with_its_examples_and_what_changed(store, send):
    send(two_releases(runs=30), release_run("v2", 99, start=time.time())[:-1])  # that one is still going
    result = store.compare("release=v1", "release=v2")
    assert [(group.runs, group.failed) for group in (result.a, result.b)] == [(30, 2), (30, 15)]
    assert [(each.metric, each.subject) for each in result.findings if each.worse] == [
        ("failure_rate", None),
        ("failure_class", TIMEOUT),
        ("tool_errors", "refund"),
        ("cost", None),
        ("tokens", None),
    ]
    assert {store.summary(run_id).failure for run_id in result.findings[1].examples} == {TIMEOUT}
    good, bad = map(store.summary, result.findings[1].diff)
    assert (good.release, good.failed, bad.release, bad.failed, good.task) == (
        "v1",
        False,
        "v2",
        True,
        bad.task,
    )
    model, prompt, tools = result.changes
    assert (model.a, model.b, prompt.b) == ({"gpt-4o": 1}, {"gpt-4.1": 1}, {bad.prompt: 1})
    assert prompt.lines[1:3] == ("-Check the order first.", "+Be <b>quick</b>.")
    assert tools.lines == (" refund", "+search")
    assert store.compare(f"prompt={good.prompt}", "model=gpt-4.1").findings == result.findings
    assert store.compare("release=v1", "release=v2", RunFilter(search="A-7")).conclusion == "too_few_runs"


@pytest.mark.parametrize("open_database", ["sqlite"], indirect=True)
def test_labels_and_verdicts_that_come_later_count(store, send):
    send([span for release in ("v1", "v3") for number in range(11) for span in release_run(release, number)])
    assert store.compare("release=v1", "release=v3").findings == []
    for number in range(11):
        for release, is_good in (("v1", True), ("v3", False)):
            run_id = f"{release}-{number}"
            store.label(run_id, {"helpful": is_good, "rating": 5 if is_good else 2, "topic": release})
            verdict, content = "pass" if is_good else "fail", content_digest(store.get(run_id))
            store.annotate(run_id, Judgement(judge="polite", model="m", verdict=verdict, content=content))
    result = store.compare("release=v1", "release=v3")
    assert {(each.metric, each.subject): each.worse for each in result.findings} == {
        ("failure_rate", None): True,
        ("failure_class", "judge polite"): True,
        ("judge", "polite"): True,
        ("label", "helpful"): True,
        ("label_mean", "rating"): True,
        ("label_value", "topic=v1"): False,
        ("label_value", "topic=v3"): False,
    }
    assert result.findings[-3].diff[1].startswith("v3")
