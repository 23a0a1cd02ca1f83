import json
from datetime import UTC, datetime

import pytest

import otel_trajectory as trajectory
from otel_trajectory.errors import FormatError
from support.imported_runs import run_of
from support.span_files import read_all

TASK = {"source": "user", "message": "Where is A-17?"}
ANSWER = {"source": "agent", "message": "Shipped.", "metrics": {"prompt_tokens": 20, "completion_tokens": 2}}


def document(*steps, name="support", **fields):
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": "4471",
        "agent": {"name": name, "version": "1", "model_name": "gpt-4o"},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        **fields,
    }


def calling(name, *results, **fields):
    call = {"tool_call_id": "c1", "function_name": name, "arguments": {"order_id": "A-17"}}
    return {
        "source": "agent",
        "message": "",
        "tool_calls": [call],
        "observation": {"results": results},
        **fields,
    }


def stored_runs():
    with trajectory.open_store() as store:
        return list(store.find())


def test_a_document_gives_its_goal_steps_times_and_usage():
    metrics = {"prompt_tokens": 10, "completion_tokens": 5, "cached_tokens": 4, "cost_usd": 0.5}
    lookup = calling("lookup", {"source_call_id": "c1", "content": '{"state": "shipped"}'}, metrics=metrics)
    lookup |= {"timestamp": "2027-01-02T10:00:00+01:00", "reasoning_content": "Look it up."}
    run = run_of(document({"source": "system", "message": "Be brief."}, TASK, lookup, ANSWER))
    assert (run.run_id, run.agent, run.goal.system_prompt, run.goal.task) == (
        "4471",
        "support",
        "Be brief.",
        TASK["message"],
    )
    model, tool, _ = run.steps
    assert (model.model, model.reasoning, model.usage.cost_usd) == ("gpt-4o", "Look it up.", 0.5)
    assert model.started_at == datetime(2027, 1, 2, 9, tzinfo=UTC)
    assert (tool.action.arguments, tool.observation.content) == ({"order_id": "A-17"}, {"state": "shipped"})
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.cached_input_tokens) == (30, 7, 4)
    assert (run.termination.reason, run.answer) == ("goal_achieved", "Shipped.")


def test_a_dispatch_without_a_model_call_is_only_a_tool_step():
    run = run_of(document(TASK, calling("lookup", {"content": "shipped"}, llm_call_count=0), ANSWER))
    assert [step.kind for step in run.steps] == ["tool", "model"]
    assert run.steps[0].observation.content == "shipped"


def test_a_document_that_ends_on_a_call_does_not_say_why_it_stopped():
    run = run_of(document(TASK, calling("lookup")))
    assert (run.termination.reason, run.steps[-1].status) == ("unknown", "unfinished")


def test_totals_count_where_no_step_has_a_figure():
    totals = {"total_prompt_tokens": 900, "total_completion_tokens": 40, "total_cost_usd": 0.25}
    usage = run_of(document(TASK, {"source": "agent", "message": "Shipped."}, final_metrics=totals)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (900, 40, 0.25)


def asking_sub_agent(**reference):
    return calling(
        "ask", {"source_call_id": "c1", "content": "Shipped.", "subagent_trajectory_ref": [reference]}
    )


def test_an_embedded_sub_agent_is_a_sub_run_of_its_call():
    sub_agent = document(TASK, ANSWER, name="shipping", trajectory_id="s1")
    run = run_of(
        document(TASK, asking_sub_agent(trajectory_id="s1"), ANSWER, subagent_trajectories=[sub_agent])
    )
    delegation = run.steps[1]
    assert (delegation.action.name, delegation.run.agent, delegation.run.answer) == (
        "ask",
        "shipping",
        "Shipped.",
    )
    assert run.usage.input_tokens == 40


@pytest.mark.parametrize("named", ["", "main.json"], ids=["the folder", "the first file"])
def test_files_that_a_document_refers_to_are_read_once_as_part_of_it(cli, tmp_path, named):
    folder = tmp_path / "job"
    folder.mkdir()
    copied = TASK | {"is_copied_context": True}
    files = {
        "a-helper.json": document(TASK, ANSWER, name="shipping"),
        "main.json": document(
            TASK, asking_sub_agent(trajectory_path="a-helper.json"), continued_trajectory_ref="more.json"
        ),
        "more.json": document(copied, ANSWER | {"is_copied_context": True}, ANSWER, session_id="4471-cont-1"),
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    cli("ingest", folder / named)
    (run,) = stored_runs()
    assert [(step.kind, step.attempt) for step in run.steps] == [
        ("model", 1),
        ("delegation", 1),
        ("model", 2),
    ]
    assert [attempt.termination.cause or attempt.termination.reason for attempt in run.attempts] == [
        "continued",
        "goal_achieved",
    ]
    assert run.usage.input_tokens == 40


def test_a_chain_of_files_is_one_run_and_a_file_that_a_tool_merely_names_is_another(cli, tmp_path):
    naming = calling("read", {"content": "Read."})
    naming["tool_calls"][0]["arguments"] = {"trajectory_path": "other.json"}
    files = {
        "1.json": document(TASK, naming, continued_trajectory_ref="2.json"),
        "2.json": document(TASK, ANSWER, session_id="second", continued_trajectory_ref="3.json"),
        "3.json": document(TASK, ANSWER, session_id="third", continued_trajectory_ref="1.json"),
        "other.json": document(TASK, ANSWER, session_id="other"),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    cli("ingest", tmp_path)
    assert {run.run_id: len(run.attempts) for run in stored_runs()} == {"4471": 3, "other": 1}


def test_a_sub_agents_totals_and_gaps_count_for_the_run():
    totals = {"total_prompt_tokens": 900, "total_completion_tokens": 40}
    lost = asking_sub_agent(trajectory_path="absent.json")
    sub_agent = document(TASK, lost, trajectory_id="s1", final_metrics=totals)
    run = run_of(
        document(TASK, asking_sub_agent(trajectory_id="s1"), ANSWER, subagent_trajectories=[sub_agent])
    )
    assert run.usage.input_tokens == 920
    assert "missing_sub_run" in [gap.kind for gap in run.gaps]


@pytest.mark.parametrize("reference", ["../outside.json", "main.json", "absent.json"])
def test_only_other_files_of_the_same_folder_are_followed(cli, tmp_path, reference):
    (tmp_path / "outside.json").write_text(json.dumps(document(TASK, ANSWER)))
    (main := tmp_path / "job" / "main.json").parent.mkdir()
    main.write_text(json.dumps(document(TASK, asking_sub_agent(trajectory_path=reference), ANSWER)))
    cli("ingest", main)
    (run,) = stored_runs()
    assert [step.kind for step in run.steps] == ["model", "tool", "model"]
    assert "missing_sub_run" in [gap.kind for gap in run.gaps]


def test_an_invalid_document_is_refused_with_the_place():
    with pytest.raises(FormatError, match=r"missing required field `source` - at `\$.steps\[0\]`"):
        read_all(document({"message": "Hi"}))


def test_the_golden_function_calling_run_ends_with_its_finish_call(public_data):
    run = run_of((public_data / "atif-golden/openhands_hello-world.trajectory.json").read_bytes())
    assert [step.action.name for step in run.steps if step.kind == "tool"] == ["str_replace_editor", "finish"]
    assert (run.termination.reason, run.answer[:14]) == ("goal_achieved", "Task complete.")
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.cost_usd) == (220, 80, 0.00135)


def test_the_golden_continuation_joins_its_first_part_without_its_copied_steps(cli, public_data):
    for path in sorted((public_data / "atif-golden").glob("terminus*")):
        cli("ingest", path)
    (run,) = stored_runs()
    assert [step.attempt for step in run.steps if step.kind == "model"] == [1] * 3 + [2] * 4
    assert (run.usage.input_tokens, run.usage.output_tokens) == (2252 + 4250, 160 + 530)
    assert (run.termination.reason, run.goal.history) == ("goal_achieved", [])


def texts_sent_to(run, step):
    return [turn.content for turn in run.input_of(step).messages]


def test_a_continuation_was_sent_its_copied_context_and_not_the_steps_before_it():
    copied = [
        TASK | {"is_copied_context": True},
        {"source": "user", "message": "Summary", "is_copied_context": True},
    ]
    looking = {"source": "agent", "message": "Looking.", "observation": {"results": [{"content": "Found"}]}}
    run = run_of(document(TASK, looking), document(*copied, looking, ANSWER))
    assert texts_sent_to(run, 3) == [TASK["message"], "Summary"]
    assert texts_sent_to(run, 5) == [TASK["message"], "Summary", "Looking.", "Found"]


def test_a_step_that_replaces_the_context_leaves_only_its_summary():
    compaction = {
        "source": "system",
        "message": "Compacted.",
        "observation": {"results": [{"content": "Summary"}]},
        "extra": {"context_management": {"type": "compaction", "boundary": "replace"}},
    }
    run = run_of(document(TASK, calling("lookup", {"content": "Found"}), compaction, ANSWER))
    assert texts_sent_to(run, run.steps[-1]) == ["Summary"]


def test_a_reward_in_extra_is_the_outcome():
    assert run_of(document(TASK, ANSWER, extra={"reward": 0.0})).labels == {"outcome": "fail"}
