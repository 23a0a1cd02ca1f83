"""A comparison of two groups reports what is unlikely to be chance, and calls worse only what is."""

import math
from itertools import combinations, product
from random import Random

import pytest
from msgspec.structs import replace

from otel_trajectory.analysis.comparing.blocks import Block
from otel_trajectory.analysis.comparing.changes import setup_changes
from otel_trajectory.analysis.comparing.difference import compare_metric
from otel_trajectory.analysis.comparing.groups import compare_metrics, group_filter
from otel_trajectory.analysis.comparing.probability import discoveries, standard_errors_apart
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.comparison import RunMetrics
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.trajectory import Goal, Trajectory
from support.simulated_groups import TIMEOUT, Release, paired, simulate, traffic, unpaired


def group(name, size, values=lambda n: {}, *, fails=lambda n: False, task=None, **fields):
    """Runs whose values, failure and task are functions of their number. By default no task is shared."""
    runs = []
    for n in range(size):
        failure = "crash" if fails(n) else None
        own = {"failure": failure, "unreviewed_failure": failure} | {k: f(n) for k, f in fields.items()}
        runs.append(RunMetrics(f"{name}{n}", values(n), task(n) if task else f"{name}{n}", **own))
    return runs


def found(a, b):
    """Each finding's metric, and whether it is worse, better or only different."""
    findings = compare_metrics(a, b).findings
    return {
        each.metric: "worse" if each.worse else "better" if each.better else "differs" for each in findings
    }


def difference_of(a, b, *, is_share=False, pair_weight=None):
    block = Block(pair_weight=pair_weight)
    for side, values in ((block.a, a), (block.b, b)):
        for value in values:
            side.add({"x": value})
    return compare_metric([block], "x", is_count=False, is_share=is_share)


@pytest.mark.parametrize(
    ("design", "times"),
    [(unpaired(300, 300), 40), (paired(150, 30, drift=0.7), 40), (unpaired(100, 100, trials=10), 40)],
    ids=["traffic", "repeated shared tasks", "repeated own tasks"],
)
def test_identical_releases_seldom_raise_anything(design, times):
    raised = [bool(compare_metrics(*groups).findings) for groups in simulate(design, Release(), times)]
    assert sum(raised) <= 0.05 * times


def test_a_class_that_rises_from_5_to_15_percent_is_mostly_found_at_300_runs():
    results = [
        compare_metrics(*groups) for groups in simulate(unpaired(300, 300), Release(timeouts=0.15), 50)
    ]
    findings = [each for result in results for each in result.findings if each.subject == TIMEOUT]
    assert len(findings) >= 40
    assert all(each.worse for each in findings)
    assert sum(each.interval[0] < 0.1 < each.interval[1] for each in findings) >= 0.9 * len(findings)


@pytest.mark.parametrize(
    ("x", "m", "y", "n"),
    [
        (15, 300, 45, 300),
        (0, 300, 12, 300),
        (0, 1000, 3, 10),
        (3, 5000, 6, 500),
        (2, 20, 12, 20),
        (0, 6, 6, 6),
    ],
)
def test_small_counts_get_about_fishers_exact_chance(x, m, y, n):
    ways = [math.comb(n, k) * math.comb(m, x + y - k) / math.comb(m + n, x + y) for k in range(y, x + y + 1)]
    exact, mid = 2 * sum(ways), 2 * sum(ways) - ways[0]
    p = difference_of([1] * x + [0] * (m - x), [1] * y + [0] * (n - y), is_share=True).p
    assert mid / 2 < p < exact * 2


@pytest.mark.parametrize("seed", range(3))
def test_skewed_costs_get_about_the_chance_that_trying_every_deal_gives(seed):
    random = Random(seed)
    a, b = ([random.lognormvariate(shift, 0.5) for _ in range(size)] for shift, size in ((0, 11), (0.8, 6)))
    deals = [sum(some) >= sum(b) - 1e-9 for some in combinations(a + b, len(b))]
    assert difference_of(a, b).p == pytest.approx(2 * sum(deals) / len(deals), rel=0.5)
    changes = [random.lognormvariate(0, 0.5) - 0.6 for _ in range(12)]
    flips = [sum(signed) >= sum(changes) - 1e-9 for signed in product(*((x, -x) for x in changes))]
    p = difference_of([1] * 12, [1 + change for change in changes], pair_weight=0.5).p
    assert p == pytest.approx(2 * sum(flips) / len(flips), rel=0.5)


def test_rounding_very_many_values_leaves_their_chance_as_it_was():
    random = Random(1)
    a, b = ([random.gauss(10 + shift, 1) for _ in range(5000)] for shift in (0, 0.07))
    test = difference_of(a, b)
    z = (test.b - test.a) / ((test.interval[1] - test.interval[0]) / 2 / 1.96)
    assert z > 2
    assert test.p == pytest.approx(math.erfc(z / math.sqrt(2)), rel=0.05)


def test_a_discovery_lowers_the_bar_for_the_next():
    allowances = dict.fromkeys("abc", 0.01)
    assert discoveries({"a": 0.015, "b": 0.019, "c": 0.5}, allowances) == ["a", "b"]
    assert discoveries({"a": 0.015, "b": 0.3, "c": 0.5}, allowances) == []


def test_pairs_show_a_change_that_the_spread_of_tasks_would_hide():
    def groups(task):
        return [
            group(n, 40, lambda k, x=x: {"cost": x * 1.2**k}, task=task) for n, x in (("a", 1), ("b", 1.3))
        ]

    assert found(*groups(task=None)) == {}
    assert found(*groups(task=str)) == {"cost": "worse"}


def test_repeating_a_task_or_adding_turns_to_a_conversation_adds_no_evidence():
    a, unlucky = group("a", 300), {"fails": lambda n: n < 20}
    assert found(a, group("b", 300, **unlucky))["failure_rate"] == "worse"
    assert found(a, group("b", 300, **unlucky, conversation=lambda n: f"c{n // 20}")) == {}
    a, b = (
        group(name, 300, **fails, task=lambda n: f"t{n // 10}") for name, fails in (("a", {}), ("b", unlucky))
    )
    assert found(a, b) == {}


def test_an_agent_with_only_a_few_tasks_is_compared_on_those():
    a = group("a", 90, task=lambda n: f"t{n % 3}")
    result = compare_metrics(a, group("b", 90, task=lambda n: f"t{n % 3}", fails=lambda n: n % 3 == 0))
    assert result.worse
    assert result.findings[0].diff == ("a0", "b0")
    assert any("holds for those tasks" in note for note in result.notes)


def test_a_group_that_got_more_of_a_hard_task_is_not_worse_for_it():
    def with_hard(name, hard):
        return group(name, 400, task=lambda n: str(n < hard), fails=lambda n: n < hard and n % 2)

    result = compare_metrics(with_hard("a", 40), with_hard("b", 300))
    assert result.conclusion == "no_difference"
    assert any("different shares" in note for note in result.notes)


def test_runs_that_lost_their_task_by_crashing_still_count():
    a = group("a", 100, task=lambda n: "report")
    b = group("b", 100, task=lambda n: None if n < 30 else "report", fails=lambda n: n < 30)
    assert found(a, b)["failure_rate"] == "worse"


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_few_runs_are_too_few_to_tell(size):
    result = compare_metrics(group("a", size), group("b", size, fails=lambda n: True))
    assert (result.conclusion, result.findings, result.detectable_rise) == ("too_few_runs", [], None)


def test_the_rise_that_could_be_missed_is_about_what_the_simulation_finds():
    a, b = (group(name, 300, fails=lambda n: n < 15) for name in "ab")
    assert 0.085 < compare_metrics(a, b).detectable_rise < 0.1


def test_a_small_group_that_all_costs_far_more_is_not_taken_for_outliers():
    a, b = group("a", 1000, lambda n: {"cost": 1}), group("b", 6, lambda n: {"cost": 100})
    assert [(each.a, each.b) for each in compare_metrics(a, b).findings] == [(1, 100)]


def test_ten_runs_that_no_longer_fail_are_enough():
    assert compare_metrics(group("a", 10, fails=lambda n: True), group("b", 10)).conclusion == "better"


def test_ten_runs_that_all_fail_are_enough():
    assert compare_metrics(group("a", 10), group("b", 10, fails=lambda n: True)).worse


def test_judging_more_of_one_group_does_not_make_it_worse():
    random = Random(3)
    a, b = traffic(random, "a", 3000, Release(judged=0.05)), traffic(random, "b", 3000, Release(judged=1))
    result = compare_metrics(a, b)
    assert standard_errors_apart(result.a.failed, 3000, result.b.failed, 3000) > 4
    assert result.findings == []
    assert any("not reviewed alike (judge task_done)" in note for note in result.notes)


def test_a_judge_counts_among_the_runs_that_it_read_even_if_they_are_of_other_tasks():
    a = group("a", 200, lambda n: {"judge polite": 0} if n % 2 else {}, task=str)
    b = group("b", 200, lambda n: {} if n % 2 else {"judge polite": int(n % 4 == 0)}, task=str)
    (finding,) = compare_metrics(a, b).findings
    assert (finding.subject, finding.a, finding.b, finding.worse) == ("polite", 0, 0.5, True)


def test_a_judge_that_read_one_group_cannot_tell():
    result = compare_metrics(group("a", 100), group("b", 100, lambda n: {"judge polite": 1}))
    assert (result.findings, result.notes) == ([], ["Too few runs to tell about: judge polite."])


def test_a_label_that_is_only_ever_a_complaint_counts_against_all_runs():
    a, b = (
        group(name, 300, lambda n, k=k: {"label thumbs": 1} if n < k else {})
        for name, k in (("a", 5), ("b", 60))
    )
    assert found(a, b) == {"label": "worse"}


def test_sampling_out_successes_does_not_make_a_check_look_worse():
    def kept(name, whole):
        checked = group(name, 400, lambda n: {"check grounded": int(n < 20)} if n < whole else {})
        return [replace(run, sampled_out=not run.values) for run in checked]

    assert found(kept("a", 400), kept("b", 40)) == {}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            {"tool_use search": 1, "steps": 3},
            {"tool_use search": 3, "steps": 7},
            {"tool_use": "differs", "steps": "differs"},
        ),
        ({"cost": 2, "tokens": 10}, {"cost": 1, "tokens": 20}, {"cost": "better", "tokens": "differs"}),
        ({"tokens": 10, "steps": 3}, {"tokens": 20, "steps": 7}, {"tokens": "worse", "steps": "worse"}),
        ({"cost": 1}, {"cost": 1.02}, {}),
        ({"seconds": 0.001}, {"seconds": 0.003}, {}),
        ({"tool_seconds search": 1}, {"tool_seconds search": 2}, {"tool_seconds": "worse"}),
        ({"label_mean rating": 4}, {"label_mean rating": 3}, {"label_mean": "worse"}),
        ({"label_mean toxicity": 0.4}, {"label_mean toxicity": 0.2}, {"label_mean": "better"}),
        ({"label_mean items": 4}, {"label_mean items": 3}, {"label_mean": "differs"}),
    ],
)
def test_only_what_is_really_worse_is_called_so(before, after, expected):
    assert found(group("a", 50, lambda n: before), group("b", 50, lambda n: after)) == expected


def test_a_fix_is_not_worse_for_spending_what_a_finished_run_spends():
    broken = group("a", 100, lambda n: {"cost": 0.1 if n % 2 else 1}, fails=lambda n: n % 2)
    fixed = group("b", 100, lambda n: {"cost": 1})
    assert found(broken, fixed) == {"failure_rate": "better", "failure_class": "better", "cost": "differs"}
    assert found(fixed, broken)["cost"] == "differs"
    assert found(broken, group("b", 100, lambda n: {"cost": 2}))["cost"] == "worse"


def test_one_runaway_run_neither_makes_nor_hides_a_finding():
    def costs(name, usual, first=None):
        return group(name, 200, lambda n: {"cost": first if first and not n else usual + n / 1000})

    assert found(costs("a", 1), costs("b", 1, first=5000)) == {}
    assert found(costs("a", 1, first=5000), costs("b", 2)) == {"cost": "worse"}


def test_any_small_groups_give_finite_figures_whose_interval_holds_the_difference():
    random = Random(5)

    def some(name):
        choices, tasks = random.choices([0, 0, 1, 1e-9, 0.1, 3, 1e14], k=2), random.choice([1, 3, 30, 1000])
        failing = random.choice([0, 0.1, 0.9, 1])
        return group(
            name,
            random.choice([1, 2, 3, 8, 40]),
            lambda n: {
                key: random.choice(choices) for key in ("cost", "tool_use x") if random.random() < 0.9
            },
            fails=lambda n: random.random() < failing,
            task=lambda n: str(random.randrange(tasks)),
        )

    findings = [each for _ in range(500) for each in compare_metrics(some("a"), some("b")).findings]
    assert len(findings) > 50
    for each in findings:
        slack = 1e-5 * max(abs(each.a), abs(each.b))
        assert each.interval[0] - slack <= each.b - each.a <= each.interval[1] + slack
        assert 0 <= each.p < 0.05


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("release=v2", {"release": "v2"}),
        ("tenant = Acme, Inc.", {"where": {"plan": "pro", "tenant": "Acme, Inc."}}),
        ("plan=free,where.model=x", {"where": {"plan": "free", "model": "x"}}),
        ("release=1.0,release=1.1,agent=sales", {"release": ("1.0", "1.1"), "agent": "sales"}),
        ("label.topic=billing,fell-back=no", {"label": {"topic": "billing"}, "fell_back": False}),
        ("day=2027-01-31", {"since": "2027-01-31", "until": "2027-02-01"}),
    ],
)
def test_a_group_is_filters_and_attributes_on_top_of_the_shared_filter(text, expected):
    shared = {"agent": "support", "where": {"plan": "pro"}}
    assert group_filter(text, RunFilter.parse(shared)) == RunFilter.parse(shared | expected)


@pytest.mark.parametrize("text", ["", "v2", "release=", "=v2", "since=soon", "day=x", "where=x", "a=\ud800"])
def test_a_group_that_cannot_be_read_is_refused(text):
    with pytest.raises(TrajectoryError):
        group_filter(text, RunFilter())


def test_a_prompt_that_differs_in_every_run_is_compared_by_what_its_runs_share():
    def changes(rules):
        def read(run_id):
            return Trajectory(run_id=run_id, goal=Goal(system_prompt=f"Help {run_id}.\n{rules[run_id[0]]}"))

        a, b = (group(name, 50, prompt=lambda n, name=name: f"{name}{n}") for name in "ab")
        return [change.lines for change in setup_changes(a, b, read)]

    assert changes({"a": "Be brief.", "b": "Be brief."}) == []
    assert changes({"a": "Be brief.", "b": "Be quick."}) == [("-Be brief.", "+Be quick.")]
