"""Every call in the corpus of real frameworks' telemetry is answered as it was recorded."""

import json

import otel_trajectory as trajectory
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.replaying.safety import ReplayRefused
from otel_trajectory.replaying.tool_guard import tool_names
from otel_trajectory.settings import Settings
from support.corpus import corpus
from support.replaying import ran


def recorded_run(case):
    batches = [decode_json(json.dumps(request).encode()) for request in case.requests("recorded")]
    batch = Batch([span for b in batches for span in b.spans], [log for b in batches for log in b.logs])
    return next(run for run in fold_batch(batch, Settings()) if run.run_id == "recorded")


def outcome(tool, arguments):
    try:
        return tool(**arguments) if isinstance(arguments, dict) else tool(text=arguments)
    except Exception as error:
        return error


def test_each_recorded_call_is_answered_or_the_run_is_refused_for_having_no_content():
    answered, wrong = 0, []
    for name, case in corpus().items():
        recorded = recorded_run(case)
        calls = [step for step in recorded.walk() if step.kind == "tool" and step.status in ("ok", "failed")]
        names = {*tool_names(recorded), *(call.action.name for call in calls)}
        tools = {each: trajectory.tool(lambda **arguments: ran.append(1), name=each) for each in names}
        try:
            with trajectory.replay(recorded):
                outcomes = [outcome(tools[call.action.name], call.action.arguments) for call in calls]
        except ReplayRefused as refusal:
            assert "content was not recorded" in str(refusal), name
            continue
        for call, got in zip(calls, outcomes, strict=True):
            answered += 1
            if isinstance(got, Exception):
                is_right = call.status == "failed" and str(got) == (call.error.message or "")
            else:
                is_right = call.observation is not None and got == call.observation.content
            wrong += [] if is_right else [(name, call.action, call.observation, got)]
    assert (wrong, ran) == ([], [])
    assert answered > 100
