"""Imports chat logs: lists of messages with no times or token counts.

A log is a list of messages, one message a line, or objects that each hold a list of messages. If an object
has several lists, `messages` is the run, and two whose names differ only as `input` and `output` are a prompt
and its reply. Messages may have any shape that those on spans may.

- `id`, or else `run_id`, is the run's id. Without one, it is derived from the content. A log with an id may
  grow, and logs that share an id and differ anywhere become attempts of one run.
- `model`, `agent`, `conversation_id`, `tools` and `system` are taken as such. Other text, numbers and
  booleans, also in `metadata`, are attributes.
- `outcome`, `resolved`, `reward`, `success`, `passed`, `correct` or `solved`, also after `is_`, is the label
  `outcome`: `pass` for true or 1, and `fail` for false or 0. Any other reward is neither good nor bad.
- `termination`, `termination_reason`, `exit_status`, `stop_reason` or `finish_reason` is the termination, if
  it is one of our reasons, a limit such as `max_steps`, an error's name, or an object with `reason`, `cause`
  and `message`. It and the outcome may be in `metadata`, `info`, `reward_info`, `report` or `extra`.
- Opening `system` or `developer` messages are the system prompt, and the first `user` message is the task.
- Each `assistant` message is a model call that was sent the conversation so far. `tool` messages are paired
  with its calls by id and position, and one that opens with an error is a failure.
- A user's turn that opens with an exit code, such as `<returncode>1</returncode>`, is the result of the
  fenced code before it. The two become a call of `bash`, or of a tool named for the code's language.
- An unusual role is an agent's name, unless it is a word for a person, such as `customer`. Named `user`
  messages are agents' too if the log has no assistant, or if its assistant is named and a name has both
  roles, a user reports an exit code, or the log does not open with a named user. If no user speaks, the task
  is the log's `task` or `question`.
"""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects.values import first, text
from otel_trajectory.errors import FormatError
from otel_trajectory.folding.steps.calls import CANDIDATES, Call, Requests
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.importers.chat_messages import messages_in, text_of
from otel_trajectory.importers.documents import is_message
from otel_trajectory.importers.outcomes import stated_outcome, stated_termination
from otel_trajectory.importers.speakers import with_agents_as_assistants, with_commands_as_calls
from otel_trajectory.importers.values import derived_id, objects_in, scalars_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Message, Record, ToolCall
from otel_trajectory.model.trajectory import (
    Action,
    EventStep,
    Goal,
    ModelStep,
    Observation,
    Step,
    Tool,
    ToolStep,
    Trajectory,
    Turn,
    UserStep,
)
from otel_trajectory.otlp.ids import TRACE_ID_DIGITS
from otel_trajectory.otlp.limits import require_few


def message_lists(log: Json) -> list[str]:
    """The members that hold a conversation. If `messages` does, the others do not count."""
    names = [
        name for name, value in log.items() if isinstance(value, list) and any(map(is_message, value[:1]))
    ]
    return ["messages"] if "messages" in names else names


def read_chat(log: Json, *, is_plain: bool = False) -> Trajectory:
    """The run in an object with one list of messages. Its other plain members are the run's attributes.

    With `is_plain`, a user's turn is the user's, even if it holds an agent's words or a command's output.
    """
    name, *others = sorted(message_lists(log))
    if others and ("input" not in name or others != [name.replace("input", "output")]):
        raise FormatError("it has several lists of messages; call the one that is the run `messages`")
    instructions = first(log, "system", "system_instructions", semconv.SYSTEM_INSTRUCTIONS)
    system = [Message("system", text_of(instructions))] if instructions else []
    choices = objects_in(log.get("choices"))[:1]
    items = log[name] + (log[others[0]][:1] if others else objects_in([c.get("message") for c in choices]))
    messages = messages_in(items if is_plain else with_agents_as_assistants(items))
    require_few(sum(1 + len(message.calls) for message in messages), "steps")
    goal, rest = _split_goal(system + (messages if is_plain else with_commands_as_calls(messages)))
    if goal.task is None and any(message.role == "assistant" and message.name for message in rest):
        goal.task = text_of(first(log, "task", "question"))  # agents that talk among themselves have no user
    goal.tools = tools_of(log.get("tools") or log.get("functions"))
    run_id, metadata = text(log.get("id")) or text(log.get("run_id")), log.get("metadata")
    return Trajectory(
        run_id=run_id or derived_id(TRACE_ID_DIGITS, log | {name: messages}),
        agent=text(log.get("agent")),
        conversation_id=text(log.get("conversation_id")),
        goal=goal,
        attributes=scalars_in((metadata if isinstance(metadata, dict) else {}) | log, "id", "system"),
        steps=_steps(rest, text(log.get("model"))),
        termination=stated_termination(log) or stated_termination((choices or items)[-1]),
        feedback=stated_outcome(log),
    )


def tools_of(definitions: Any) -> list[Tool]:
    """Tool definitions as OpenAI or Anthropic take them."""
    functions = [next(iter(objects_in([tool.get("function")])), tool) for tool in objects_in(definitions)]
    require_few(len(functions), "tools")
    return [
        Tool(
            name=name,
            description=text_of(function.get("description")),
            parameters=function.get("parameters", function.get("input_schema")),
        )
        for function in functions
        if (name := text(function.get("name")))
    ]


def _split_goal(messages: list[Message]) -> tuple[Goal, list[Message]]:
    """The first thing that the user says before any tool is used is the task. A greeting is history."""
    stop = next((i for i, m in enumerate(messages) if m.role in ("user", "tool") or m.calls), len(messages))
    has_task = stop < len(messages) and messages[stop].role == "user"
    if not has_task:
        stop = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    before = messages[:stop]
    goal = Goal(
        task=messages[stop].text if has_task else None,
        system_prompt="\n\n".join(m.text for m in before if m.role == "system" and m.text) or None,
        history=[Turn(role=m.role, content=m.text) for m in before if m.role != "system"],
    )
    return goal, messages[stop + has_task :]


def _steps(messages: list[Message], model: str | None) -> list[Step]:
    """A step for each message and each call. A result is a step only if it answers no call."""
    results = _results_by_call(messages)
    answers = set(map(id, results))
    in_order = iter(results)
    steps: list[Step] = []
    for message in messages:
        step_id = str(len(steps))
        if message.role == "assistant":
            steps.append(
                ModelStep(
                    id=step_id,
                    agent=message.name,
                    model=model,
                    message=message.text,
                    reasoning=message.reasoning,
                )
            )
            for call in message.calls:
                steps.append(_tool_step(str(len(steps)), call, next(in_order), requested_by=step_id))
        elif message.role == "user":
            steps.append(UserStep(id=step_id, message=message.text))
        elif message.role == "system":
            steps.append(EventStep(id=step_id, kind="event", name="system", message=message.text))
        elif id(message) not in answers:
            steps.append(
                _tool_step(step_id, ToolCall(message.name or "unknown", id=message.call_id), message)
            )
    return steps


def _tool_step(
    step_id: str, call: ToolCall, result: Message | None, requested_by: str | None = None
) -> ToolStep:
    outcome: Json = {"observation": Observation(content=result.result)} if result else {}
    if result and (result.failed or result.denied):
        outcome["status"] = "failed" if result.failed else "not_run"
    action = Action(name=call.name, arguments=call.arguments, call_id=call.id)
    return ToolStep(id=step_id, action=action, requested_by=requested_by, **outcome)


def _results_by_call(messages: list[Message]) -> list[Message | None]:
    """The result of each call, in the order of the calls, as the fold pairs them."""
    requests = Requests()
    calls: list[Call] = []
    waiting: deque[Call] = deque()
    for message in messages:
        if message.calls and message.role == "assistant":
            reply = Node(Record("model", "", "", reply=message), "model", "", 0, 0, 0)
            turn = [Call("", 1, request, reply) for request in message.calls]
            requests.open_turn(turn)
            calls += turn
            waiting = deque(turn)
        elif message.role == "tool":
            while waiting and waiting[0].result:
                waiting.popleft()
            # A log keeps its order, so a result without an id answers the next call of its tool.
            unanswered = (call for call in islice(waiting, CANDIDATES) if call.result is None)
            fitting = (
                call for call in unanswered if call.request and message.name in (None, call.request.name)
            )
            requests.answer([message], list(islice(fitting, 1)))
    return [call.result for call in calls]
