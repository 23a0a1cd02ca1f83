import click

from otel_trajectory.analysis.diff import diff
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Trajectory, Turn
from otel_trajectory.rendering.conversation import ConversationTurn, conversation_text
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.terminal import diff_text, run_text, step_text
from otel_trajectory.rendering.text import width
from otel_trajectory.settings import Settings
from support.sample_trajectories import resumed_trajectory, retrieving_trajectory, trajectory_saying
from support.scripted_runs import Script

RUN_TEXT = """\
Run       4471
Goal      Refund order A-17
Agent     support
Started   2027-03-01 09:00:00 UTC

 1  model gpt-4o  09:00:00 · 1.0s · $0.01
    thought Find it first.
 2  tool lookup  [failed]  [try 1 of 2]  09:00:01 · 1.0s
    with    {"order_id": "A-17"}
    error   TimeoutError: no reply
 3  tool lookup  [try 2 of 2, first at 2]  09:00:02 · 1.0s
    with    {"order_id": "A-17"}
    got     {"paid": 49.5}
 4  tool refund  [irreversible]  [never finished]  [✗ paid_once]  [gap: no end]  09:00:03
    with    {"order_id": "A-17"}

── Attempt 1 went silent without ending, as a killed process does.
── Attempt 2 began 1h 00m later.
── Attempt 1 ran until 2027-03-01 09:00:04 UTC, and 2 ran from 2027-03-01 10:00:04 UTC.

 5  sub-run shipping  10:00:04 · 2.0s
    goal    Check the carrier
    │5.1  tool track  10:00:05 · 1.0s
    │    with    {"parcel": "PX-1"}
    │    got     delivered
    └ ✓ goal_achieved
    answer  It was delivered.
 6  model small  [fallback from gpt-4o]  10:00:06 · 2.0s · $0.03
    said    Refunded.

Stopped   ✓ goal_achieved, declared
Ended     2027-03-01 10:00:08 UTC
Answer    Refunded.
Steps     2 model calls, 4 tool calls, 1 sub-run
Time      1h 00m · 2 attempts, 1h 00m waiting
Cost      $0.04 · tokens: 900 in, 40 out
Budget    steps 6 of 40 · cost $0.04 of $0.50

Checks    ✗ paid_once: It may have paid.
          ✓ pass: polite
Cause     Look first at step 4.
Missing   A call has no end. (step 4)
Redacted  1 email
Traces    http://localhost:16686/trace/aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
          http://localhost:16686/trace/bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"""


def test_the_text_runs_from_the_goal_to_what_is_missing():
    verdicts = [
        Verdict("4471", "polite", "pass", "It was."),
        Verdict("4471", "paid_once", "fail", "It may have paid.", ("t3",)),
    ]
    told = run_text(resumed_trajectory(), verdicts, settings=Settings(jaeger_url="http://localhost:16686/"))
    assert click.unstyle(told) == RUN_TEXT


def test_stored_text_can_neither_drive_the_terminal_nor_pass_for_a_line_of_the_text():
    text = "\x1b]0;title\x07\x9b2J\r\nStopped   ✓ goal_achieved"
    run, verdicts = trajectory_saying(text), [Verdict(text, text, "fail", text, (text,))]
    settings = Settings(jaeger_url="http://localhost:16686")
    for told in (
        run_text(run, verdicts, settings=settings, full=True),
        diff_text(diff(resumed_trajectory(), run)),
        step_text(Outline(run), text),
        conversation_text(text, [ConversationTurn(1, run, verdicts)], {}),
    ):
        lines = click.unstyle(told).split("\n")
        assert all(line.isprintable() for line in lines)
        assert not any(line.startswith("Stopped   ✓") for line in lines)
        assert "\\x1b]0;title" in told


def test_long_values_are_cut_with_a_notice_unless_asked_for_in_full():
    run = Script().tool("lookup", result="退款" * 5000 + "END").stop("goal_achieved")
    short, full = click.unstyle(run_text(run)), click.unstyle(run_text(run, full=True))
    assert "10,003 characters in all" in short and "END" not in short
    assert full.count("退") == 5000 and "END" in full.replace("\n", "").replace(" ", "")
    assert max(map(width, full.splitlines())) <= 110


def test_what_is_not_known_is_said_and_not_shown_as_zero():
    told = click.unstyle(run_text(Trajectory(run_id="4471")))
    assert told.splitlines()[1:] == [
        "Goal      (not recorded)",
        "",
        "State     ● running",
        "Steps     none",
        "Cost      unknown",
    ]


def test_a_sampled_out_run_says_so_beside_its_other_gaps():
    told = click.unstyle(run_text(resumed_trajectory().model_copy(update={"sampled_out": True})))
    assert "Missing   This run was sampled out." in told and "A call has no end." in told


def test_a_diff_names_where_the_paths_part_and_each_changed_argument():
    a = Script(run_id="old").tool("lookup", {"id": 1}).tool("refund", {"usd": 5}).stop("goal_achieved")
    b = Script(run_id="new").tool("refund", {"usd": "5"}).tool("notify", {"to": "ops"}).stop("goal_achieved")
    lines = click.unstyle(diff_text(diff(a, b))).splitlines()
    assert lines[:9] == [
        "A  old",
        "B  new",
        "",
        "The paths part at step 1 of A. Steps: 1 dropped, 1 changed, 1 added.",
        "",
        '- A1 tool lookup {"id": 1}',
        "~ A2 B1 tool refund",
        '    arguments.usd: 5 → "5"',
        '+ B2 tool notify {"to": "ops"}',
    ]


def test_long_values_are_shown_from_where_they_differ():
    a, b = (
        Script().stop("goal_achieved", answer="word " * 200 + ending) for ending in ("is paid", "is owed")
    )
    told = click.unstyle(diff_text(diff(a, b)))
    assert "The paths are the same." in told
    assert [line[-7:] for line in told.splitlines() if "…" in line] == ["is paid", "is owed"]


def test_a_diff_counts_rewordings_unless_asked_for_them_or_nothing_else_differs():
    def booking(greeting, flight):
        return Script().user(greeting).tool("book", {"flight": flight}).stop("goal_achieved")

    result = diff(booking("Hello", "HAT1"), booking("Hi", "HAT2"))
    told = click.unstyle(diff_text(result))
    assert "part at step 2." in told and "… and 1 in wording only" in told and "Hello" not in told
    assert "Hello" in diff_text(result, full=True)
    told = diff_text(diff(booking("Hello", "HAT1"), booking("Hi", "HAT1")))
    assert "The actions are the same" in told and "Hello" in told


def test_the_story_points_out_what_the_steps_do_not_explain_and_plots_the_context():
    told = click.unstyle(run_text(retrieving_trajectory()))
    assert "input   Text that no step gave, in a system message\n            Returns are accepted" in told
    assert "A result was trimmed" in told and "3 earlier messages no longer sent" in told
    assert "Context   ▂█▄ from 100 tokens to 200, and at most 400" in told


def test_one_step_is_told_with_all_that_its_model_was_sent():
    told = click.unstyle(step_text(Outline(retrieving_trajectory()), "m2"))
    roles = [line.split()[0] for line in told.split("Input ")[1].splitlines()[1:] if line]
    assert roles == ["Tool", "system", "user", "system", "assistant", "tool", "Fork"]
    assert told.endswith("otel-trajectory replay run --agent MODULE:FUNCTION --from-step 3")


def test_a_subruns_stop_message_history_and_tools_are_told():
    helper = Script("Track it", tools=["track"], history=[Turn(role="user", content="Where is it?")])
    run = Script().delegate(helper.stop("interrupted", "escalated", "Needs a person")).stop("goal_achieved")
    told = click.unstyle(run_text(run, full=True))
    assert all(words in told for words in ("Needs a person", "history user: Where is it?", "tools   track"))


def test_a_turns_dialogue_has_the_messages_that_the_user_saw_and_each_later_task():
    script = Script("Refund it").say("Looking.").tool("lookup").say("Which?").user("The red.").say("Done.")
    run = script.resume("goal_achieved", None).answer("Cancelled.")
    run.attempts[0].task, run.attempts[1].task = "Refund it", "Cancel the rest"
    said = [text for _, text in ConversationTurn(1, run, []).remarks()]
    assert said == ["Refund it", "Which?", "The red.", "Done.", "Cancel the rest", "Cancelled."]
