"""The trajectories of SWE-agent and mini-swe-agent, whose commands may be in the text of a reply.

mini-swe-agent 2.4 was tried. Its `*.traj.json` does not say which limit it met. SWE-agent's `*.traj` was
tried on the 22 trajectories in its repository. It has total usage and cost, but no exit codes, times or usage
for each call, and does not say how its history was shortened.
"""

from __future__ import annotations

from otel_trajectory.dialects.exit_codes import exit_code
from otel_trajectory.dialects.messages import read_reply, read_text
from otel_trajectory.dialects.tokens import tokens_in_usage
from otel_trajectory.dialects.values import amount, first, mapping, text
from otel_trajectory.importers.agents.reader import tokens_named
from otel_trajectory.importers.agents.session import Session
from otel_trajectory.importers.outcomes import stated_outcome, stated_termination
from otel_trajectory.importers.speakers import command_in
from otel_trajectory.importers.values import derived_id, objects_in, scalars_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Feedback, Message, Stop, ToolCall
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.limits import require_few


def swe_agent_form(log: Json) -> str | None:
    info = mapping(log.get("info"))
    is_mini = (
        str(log.get("trajectory_format")).startswith("mini-swe-agent")
        or {"exit_status", "model_stats"} <= info.keys()
    )
    if isinstance(log.get("history"), list) and ("trajectory" in log or "environment" in log or is_mini):
        return "SWE-agent" if any("agent" in m or "action" in m for m in objects_in(log["history"])) else None
    return "mini-swe-agent" if is_mini and isinstance(log.get("messages"), list) else None


def read_swe_agent(log: Json, form: str) -> Batch:
    info, out = mapping(log.get("info")), Batch()
    messages = objects_in(log["history" if form == "SWE-agent" else "messages"])
    require_few(len(messages), "messages")
    session = Session(out, form.lower(), None)
    config = mapping(info.get("config")) or mapping(mapping(log.get("replay_config")).get("agent"))
    session.model = text(first(mapping(config.get("model")), "model_name", "name"))
    session.attributes = scalars_in(log, "id", "trajectory_format", "replay_config")
    replies = [position for position, message in enumerate(messages) if _is_reply(message)]
    opening = messages[: replies[0]] if replies else [m for m in messages if m.get("role") != "exit"]
    run_id = text(log.get("id")) or derived_id(
        32, messages[: len(opening) + 1], session.model, objects_in(log.get("trajectory"))[:1]
    )
    _read_opening(session, opening, run_id, first_reply=messages[replies[0]] if replies else {})
    ending = stated_termination(log)
    last_words = None
    key, waiting = run_id, list[ToolCall]()
    for position in range(len(opening), len(messages)):
        message = messages[position]
        key = derived_id(32, key, message)  # so that two runs that begin alike share no later step
        session.at(mapping(message.get("extra")).get("timestamp"))
        if _is_reply(message):
            waiting = _read_reply(session, key, message, is_mini=form != "SWE-agent")
        elif message.get("role") == "exit" or (
            ending and position == len(messages) - 1 and not _is_output(message)
        ):
            last_words = read_text(message)
        else:
            _read_observation(session, message, waiting)
    if ending:
        submission = text(info.get("submission"))
        if waiting and ending.reason == "goal_achieved":  # the last command handed in the work
            session.result(waiting[0].id, submission or "", failed=False)
        session.stop(
            Stop(ending.reason, ending.cause, last_words if ending.reason == "error" else None), submission
        )
    _close(session, out, log, mapping(info.get("model_stats")))
    return out


def _is_reply(message: Json) -> bool:
    is_response = message.get("object") == "response"  # of OpenAI's Responses API, kept whole
    return (is_response or message.get("role") == "assistant") and not message.get("is_demo")


def _is_output(message: Json) -> bool:
    return message.get("role") != "user" or "agent" in message or "<returncode>" in (read_text(message) or "")


def _read_opening(session: Session, opening: list[Json], run_id: str, first_reply: Json) -> None:
    system = [read_text(message) for message in opening if message.get("role") == "system"]
    session.context.system = "\n\n".join(filter(None, system)) or None
    *shown, task = [message for message in opening if message.get("role") != "system"] or [{}]
    for message in shown:
        session.show(
            Message("assistant" if message.get("role") == "assistant" else "user", read_text(message))
        )
    extra = mapping(first_reply.get("extra"))
    session.at(extra.get("timestamp") and mapping(extra.get("response")).get("created", extra["timestamp"]))
    session.prompt(run_id, read_text(task))


def _read_reply(session: Session, key: str, message: Json, is_mini: bool) -> list[ToolCall]:
    """Add a model call, and return the calls that it asks for."""
    extra = mapping(message.get("extra"))
    response = mapping(extra.get("response")) or message
    reply = read_reply(message if "role" in message else message.get("output")) or Message("assistant")
    if not reply.calls:
        commands = [action.get("command") for action in objects_in(extra.get("actions"))] or [
            message.get("action")
        ]
        reply.calls = tuple(
            ToolCall("bash", {"command": command.strip()}) for command in map(text, commands) if command
        )
    if not reply.calls and is_mini and "actions" not in extra:
        reply.calls = tuple(filter(None, [command_in(reply.text)]))
    session.model = text(response.get("model")) or session.model
    session.reply(key, reply)
    session.spend(tokens_in_usage(mapping(response.get("usage"))), extra.get("cost"))
    return list(reply.calls)


def _read_observation(session: Session, message: Json, waiting: list[ToolCall]) -> None:
    extra, said = mapping(message.get("extra")), first(message, "content", "output")
    if extra.get("interrupt_type") or not waiting:
        if usage := tokens_in_usage(mapping(mapping(extra.get("response")).get("usage"))):
            # A reply that could not be parsed is kept only here.
            session.reply(derived_id(32, message), Message("assistant", text(extra.get("model_response"))))
            session.spend(usage, extra.get("cost"))
        session.show(Message("user", read_text(said)))
        return
    call_id = first(message, "tool_call_id", "call_id")
    call = next((each for each in waiting if each.id == call_id), waiting[0])
    waiting.remove(call)
    # The shell ran the command unless the harness says otherwise, whatever its output looks like.
    record = session.result(
        call.id, said if isinstance(said, str) else read_text(said), bool(extra.get("exception_info"))
    )
    if record and "returncode" in extra:
        record.exit_code = exit_code(extra["returncode"])


def _close(session: Session, out: Batch, log: Json, totals: Json) -> None:
    run = session.run
    assert run is not None
    for label in stated_outcome(log):
        session.label(label.name, label.value, Feedback(comment=label.comment))
    run.requested_model, run.estimated_cost_usd = session.model, amount(totals.get("instance_cost")) or None
    if totals.get("tokens_sent"):
        run.tokens = tokens_named(totals, "tokens_sent", "tokens_received", "", "", "")
    else:
        run.cost_usd = run.estimated_cost_usd  # with no tokens, there is no other price
    session.close()
    run.step_ids = tuple(record.span_id for record in out.records if record.kind not in ("run", "label"))
