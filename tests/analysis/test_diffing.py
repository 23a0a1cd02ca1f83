import random
from datetime import timedelta
from itertools import product

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_trajectory.analysis import alignment
from otel_trajectory.analysis.diff import Alignment, Change, diff
from otel_trajectory.model.json_values import canonical_arguments
from otel_trajectory.model.trajectory import InputChange, Kept, Turn, Usage
from support.scripted_runs import START, Script
from support.tau_bench import tau_bench_runs


def path(*names, answer="Done."):
    script = Script()
    for name in names:
        script.call(name)
    return script.answer(answer)


def outline(result):
    return [
        (step.change, step.a and step.a.number, step.b and step.b.number, (step.a or step.b).name)
        for step in result.steps
    ]


def test_ids_times_wording_model_and_cost_are_no_difference():
    a = Script().say("Let me look.", reasoning="Hm.").tool("lookup", {"id": 1, "full": True}).answer("Done.")
    b = Script(run_id="b").wait(days=1).say("One moment.", model="small", usage=Usage(cost_usd=0.5))
    result = diff(a, b.tool("lookup", {"full": True, "id": 1.0, "page": None}).answer("Done.\n"))

    assert not result
    assert result.first_divergence is None
    assert (result.a.cost_usd, result.b.cost_usd, result.b.models) == (0.02, 0.51, ("small", "large"))


def test_arguments_that_differ_have_different_canonical_forms():
    arguments = [
        {},
        {"a": 1},
        {"a": "1"},
        {"a": True},
        {"a": 1.5},
        {"a": [1, 2]},
        {"a": [2, 1]},
        {"a": {"b": None}},
        "a",
    ]
    assert len({canonical_arguments(each) for each in arguments}) == len(arguments)
    assert canonical_arguments(None) == canonical_arguments({})


def test_added_and_dropped_steps_are_found_and_the_rest_stay_paired():
    result = diff(path("lookup", "policy", "refund"), path("search", "lookup", "refund"))
    assert [entry for entry in outline(result) if entry[3] != "large"] == [
        ("added", None, "2", "search"),
        ("dropped", "4", None, "policy"),
    ]
    assert len(result.steps) == 4


def test_the_first_divergence_is_a_call_rather_than_the_model_step_that_asked_for_it():
    assert diff(path("lookup"), path("lookup", "refund")).first_divergence.b.name == "refund"
    assert diff(path("lookup", "refund"), path("lookup")).first_divergence.a.name == "refund"


def test_a_change_is_given_down_to_the_argument():
    a = Script().call("order", {"items": [{"sku": "a", "n": 1}], "gift": True}, {"total": 5, "ok": True})
    b = Script().call("order", {"items": [{"sku": "a", "n": 2}], "note": "x"}, {"total": 10, "ok": True})
    (step,) = diff(a.answer("Done."), b.answer("Done.")).steps
    assert step.fields == (
        Change("arguments.items[0].n", 1, 2),
        Change("arguments.gift", True, None),
        Change("arguments.note", None, "x"),
        Change("observation.total", 5, 10),
    )


def test_a_failure_a_decision_and_a_question_to_the_user_are_changes():
    a = Script().call("lookup").policy("limit", True).say("Which one?").user("The red.").stop("interrupted")
    b = (
        Script()
        .call("lookup", error="down")
        .policy("limit", False)
        .say("Which?")
        .user("The red.")
        .stop("interrupted")
    )
    assert [[field.field for field in step.fields] for step in diff(a, b).steps] == [
        ["observation", "status", "error"],
        ["allowed"],
        ["message"],
    ]


def together(*calls):
    script = Script().say()
    for name, argument in calls:
        script.call(name, {"id": argument}, beside=True)
    return script.answer("Done.")


def overlapping(*names):
    script = Script()
    for name in names:
        script.tool(name, started_at=START, ended_at=START + timedelta(seconds=1))
    return script.answer("Done.")


def in_a_row(*names):
    script = Script()
    for name in names:
        script.tool(name)
    return script.answer("Done.")


def test_parallel_calls_in_another_order_are_no_difference():
    assert not diff(together(("a", 1), ("a", 2), ("b", 1)), together(("b", 1), ("a", 2), ("a", 1)))
    assert not diff(overlapping("a", "b", "c"), overlapping("c", "a", "b"))
    assert diff(path("a", "b"), path("b", "a"))
    assert diff(in_a_row("a", "b"), in_a_row("b", "a"))


def test_calls_that_overlapped_may_come_in_any_order_where_they_did_not():
    assert not diff(overlapping("a", "b", "c"), in_a_row("c", "a", "b"))
    assert not diff(in_a_row("c", "a", "b"), overlapping("a", "b", "c"))


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), max_size=4), st.randoms())
def test_calls_that_recur_in_several_parallel_groups_may_come_in_any_order(groups, chance):
    parallel, serial = Script(), Script()
    for names in groups:
        parallel.say()
        serial.say()
        for name in names:
            parallel.tool(name, started_at=START, ended_at=START + timedelta(seconds=1))
        for name in chance.sample(names, len(names)):
            serial.tool(name)
    a, b = parallel.answer("Done."), serial.answer("Done.")
    assert not diff(a, b).steps
    assert not diff(b, a).steps


def test_one_changed_call_among_parallel_ones_is_one_change():
    result = diff(together(("a", 1), ("a", 5), ("a", 7)), together(("a", 7), ("a", 9), ("a", 5)))
    assert [step.fields for step in result.steps] == [(Change("arguments.id", 1, 9),)]


def test_the_diff_goes_into_subruns():
    def run(depot):
        helper = Script("Track it", agent="shipping").call("track", {}, depot).answer(f"At {depot}.")
        return Script().call("lookup").delegate(helper).answer("Done.")

    a, b = run("Leeds"), run("York")
    result = diff(a, b)
    assert outline(result) == [("changed", "3.2", "3.2", "track"), ("changed", "3", "3", "shipping")]
    assert result.steps[1].fields == (Change("answer", "At Leeds.", "At York."),)
    assert Alignment(a, b).ids == [(x.id, y.id) for x, y in zip(a.walk(), b.walk(), strict=True)]


def test_goal_termination_answer_and_verdicts_follow_the_steps():
    a = Script("Price?", system_prompt="Be brief.", tools=["price"]).call("price", {}, 12).answer("$12")
    b = Script("Price?", system_prompt="Be quick.").say("$13").stop("error", "Timeout")
    result = diff(a, b)
    assert result.changes == (
        Change("goal.system_prompt", "Be brief.", "Be quick."),
        Change("termination", "goal_achieved", "error/Timeout"),
        Change("answer", "$12", None),
        Change("check.grounded", "pass", "fail"),
    )
    assert msgspec.json.decode(msgspec.json.encode(result))["a"]["steps"] == 3


@pytest.mark.parametrize(
    ("other", "differs"),
    [
        ("[email:ab12:ba9876543210]", True),
        ("[email:cd34:ba9876543210]", False),
        ("[phone:cd34:ba9876543210]", True),
    ],
)
def test_pseudonyms_under_different_keys_are_compared_by_kind(other, differs):
    a, b = (Script().call("mail", {"to": to}).answer("Done.") for to in ("[email:ab12:0123456789ab]", other))
    assert bool(diff(a, b)) == differs


def longest_common_length(a, b):
    row = [0] * (len(b) + 1)
    for item in a:
        previous = row[:]
        for j, other in enumerate(b):
            row[j + 1] = previous[j] + 1 if item == other else max(row[j], previous[j + 1])
    return row[-1]


def matches(a, b):
    pairs = list(alignment.align_keys([(a, b)], range(len(a)), range(len(b))))
    assert [i for i, _ in pairs if i is not None] == list(range(len(a)))
    assert [j for _, j in pairs if j is not None] == list(range(len(b)))
    matched = [(i, j) for i, j in pairs if None not in (i, j)]
    assert all(a[i] == b[j] for i, j in matched)
    return len(matched)


@given(st.text("abc", max_size=30), st.text("abcd", max_size=30))
def test_the_alignment_keeps_as_many_steps_as_can_be_kept(a, b):
    assert matches(a, b) == longest_common_length(a, b)


def test_keys_with_equal_hashes_are_not_paired():
    assert matches([-1, "a"], [-2, 97]) == 0


def test_a_repeated_call_is_paired_with_its_first_counterpart():
    changes = outline(diff(in_a_row("x", "a", "a"), in_a_row("y", "a")))
    assert ("dropped", "3", None, "a") in changes


def test_runs_longer_than_the_window_still_line_up():
    a = list(range(30_000))
    b = [-1, *(n for n in a if n % 1000 and not 9000 < n < 11_000)]
    assert matches(a, b) == len(b) - 1
    assert matches(a, random.Random(1).choices(range(-9, 0), k=20_000)) == 0


@given(*[st.lists(st.sampled_from("abc"), max_size=6)] * 2)
def test_two_paths_differ_exactly_when_their_calls_do(a, b):
    assert bool(diff(path(*a), path(*b)).steps) == (a != b)


def test_a_result_is_the_same_as_its_json_text():
    a, b = (Script().call("look", {}, result).answer("Done.") for result in ({"n": 1}, '{"n": 1}'))
    assert not diff(a, b)


def booking(greeting, summary, flight):
    script = Script().say(greeting).user(f"{greeting} to you too.").call("note", {"text": summary})
    return script.call("book", {"flight": flight}).answer("Done.")


def test_the_first_divergence_is_the_action_then_a_reworded_call_and_only_then_a_message():
    a = booking("Hello", "The customer wants to fly on May 20.", "HAT1")
    summary = "They would like a flight on May 20."
    result = diff(a, booking("Hi", summary, "HAT2"))
    assert result.first_divergence.fields == (Change("arguments.flight", "HAT1", "HAT2"),)
    assert [step.wording_only for step in result.steps] == [True, True, True, False]
    assert diff(a, booking("Hi", summary, "HAT1")).first_divergence.a.name == "note"
    assert (
        diff(a, booking("Hi", a.steps[3].action.arguments["text"], "HAT1")).first_divergence.a.number == "1"
    )


@pytest.mark.parametrize(
    ("name", "a", "b", "reworded"),
    [
        ("query", "cheap flights to Paris", "Find inexpensive flights for Paris", True),
        ("reason", "I'm refunding order A-17.", "Order A-17 gets its money back", True),
        ("reason", "客户要求退款，订单A-17已损坏", "订单A-17损坏了，所以客户想要退款", True),
        ("reason", "客户要求退款，订单A-17已损坏", "客户要求退款，订单A-18已损坏", False),
        ("query", "cheap flights to Paris", "cheap flights to Rome", False),
        ("body", "We will refund you $50 today.", "We will refund you $500 today.", False),
        ("body", "We will refund the order.", "We won't refund the order.", False),
        ("cabin", "basic economy", "business", False),
        ("query", "SELECT name FROM users", "SELECT email FROM users", False),
        ("command", "git push origin main", "git push origin release", False),
        ("input", "remove the files in /tmp/a", "remove the files in /srv/a", False),
    ],
)
def test_only_prose_that_keeps_its_facts_is_a_rewording(name, a, b, reworded):
    (step,) = diff(*(Script().call("do", {name: text}).answer("Done.") for text in (a, b))).steps
    assert step.wording_only == reworded


def test_model_steps_are_paired_by_what_they_asked_for():
    a, b = path("lookup", "refund"), path("refund")
    assert outline(diff(a, b)) == [("dropped", "1", None, "large"), ("dropped", "2", None, "lookup")]
    assert [step.change for step in diff(path("a"), path("b")).steps] == ["dropped"] * 2 + ["added"] * 2
    asker, call = diff(together(("a", 1), ("b", 1)), together(("b", 1))).steps
    assert (asker.fields, call.change) == ((Change("asked_for", "a, b", "b"),), "dropped")


def test_a_subrun_that_one_side_lacks_keeps_its_steps_and_answer():
    helper = Script("Track it", agent="shipping").tool("track").answer("At Leeds.")
    a, b = Script().say().delegate(helper).answer("Done."), Script().answer("Done.")
    result = diff(b, a)
    assert [step.b.number for step in result.steps] == ["1", "2", "2.1", "2.2"]
    assert result.first_divergence.fields == (Change("answer", None, "At Leeds."),)
    assert [step_id for step_id, _ in Alignment(a, b).ids] == [step.id for step in a.walk()]


def test_what_the_models_were_sent_is_compared_and_a_lasting_change_is_given_once():
    def run(passage, temperature):
        messages = [Turn(role="user", content="Help me."), Turn(role="system", content=passage)]
        first = InputChange(messages=messages, parameters={"temperature": temperature})
        script = Script().say(id="m1", input=first).tool("lookup")
        return script.say(input=InputChange(base="m1", messages=[Kept(start=0, stop=2)])).stop(
            "goal_achieved"
        )

    old, new = (f"Returns are accepted for {days} days after delivery." for days in (30, 14))
    (step,) = diff(run(old, 0), run(new, 1)).steps
    assert step.fields == (Change("input.parameters.temperature", 0, 1), Change("input.text", old, new))
    assert not diff(run(old, 0), run(old, 0))


def test_good_and_bad_runs_of_one_tau_bench_task_part_at_a_call(public_data):
    runs = tau_bench_runs(public_data)
    pairs = [
        (good, bad)
        for (good, won), (bad, lost) in product(runs, runs)
        if won > lost and good.attributes["task_id"] == bad.attributes["task_id"]
    ]
    kinds = [(step.a or step.b).kind for step in (diff(*pair).first_divergence for pair in pairs)]
    print(f"{kinds.count('tool')} of {len(pairs)} pairs part at a call")
    assert len(pairs) == 88 and kinds.count("tool") >= 80
