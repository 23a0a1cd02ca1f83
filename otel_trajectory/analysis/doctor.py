"""Diagnoses gaps in runs' telemetry, and names the setting that fixes each."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from otel_trajectory.analysis.outcome import failed_tasks
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.trajectory import Gap, ModelStep, Trajectory
from otel_trajectory.redaction.policy import NO_CONTENT as CONTENT_NOT_KEPT

_WRAP_IN_RUN = "Wrap each run in `with trajectory.run(task, run_id=...)`."
_KEEP_UP = (
    "Check that the store is reachable and that its disk has room.",
    "To ride out longer outages, give the spool a folder that can be written, in OTEL_TRAJECTORY_SPOOL, and "
    "raise OTEL_TRAJECTORY_SPOOL_BYTES or OTEL_TRAJECTORY_SPOOL_AGE.",
)

REMEDIES: dict[str, tuple[str, ...]] = {
    "spooled": (
        "Spans are waiting in this machine's spool, because the store was busy or away.",
        "The next process that records to this store delivers them, and so does its server on this machine. "
        "To deliver them now:",
        "otel-trajectory doctor --deliver",
    ),
    "unread_scope": (
        "Some telemetry yields no run.",
        "See docs/guides/other-languages.md for what is read, and for how to add a dialect of your own.",
    ),
    "no_runs": (
        "The store holds no run. A trace with no model call, tool call or agent in it is not one.",
        "Call `trajectory.install()` and switch on your framework's telemetry (docs/guides/frameworks.md), "
        "or `otel-trajectory ingest FILE`.",
        "A coding agent sends to `otel-trajectory serve` once its OTLP endpoint names the server and it is "
        "switched on. Claude Code: CLAUDE_CODE_ENABLE_TELEMETRY=1 and OTEL_LOGS_EXPORTER=otlp. Codex: "
        "`exporter` under [otel] in config.toml. Gemini CLI: GEMINI_TELEMETRY_ENABLED=true. Copilot CLI: "
        "COPILOT_OTEL_ENABLED=true. OpenHands: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT alone.",
        "If you did, check that --store or OTEL_TRAJECTORY_STORE names the same store in both places.",
    ),
    "spans_lost": ("Spans were lost because the store could not keep up or be written.", *_KEEP_UP),
    "content_shed": ("Content was given up because the store could not keep up or be written.", *_KEEP_UP),
    "tool_outside_run": (
        "An irreversible tool was called outside any run while runs were open, so they may lack a step.",
        "Pass work that goes through a queue of your own through `trajectory.carry`, or give it a run.",
    ),
    "several_tasks": (
        "One run id was used for several tasks, so they read as attempts of one run and share a budget.",
        "Give each task a `run_id` of its own, or none. Turns of one chat share a `conversation_id` instead.",
    ),
    "no_model_calls": (
        "The agent was recorded but its model calls were not, so replies, tokens and cost are missing.",
        "Instrument the model's client too (for OpenAI: `OpenAIInstrumentor().instrument()` from "
        "openinference-instrumentation-openai), or wrap each call in `trajectory.model_call(...)`.",
    ),
    "no_content": ("Content capture is off, so messages, arguments or results are missing.",),
    "content_not_kept": (
        "Content was captured but not kept, because keep_content is off.",
        "If that is not what you want, set OTEL_TRAJECTORY_KEEP_CONTENT=true.",
    ),
    "orphaned_calls": (
        "Tool calls were made outside any run, as by a worker that takes its jobs from a queue.",
        "Put `trajectory.carry(function)` on the queue in place of the function, or send "
        "`trajectory.inject()` with the job and open `trajectory.run(..., parent=carrier)` in the worker.",
    ),
    "missing_parent": (
        "Spans are orphaned: their parents never arrived, so steps may be absent or misplaced.",
        "Send every process's spans to the store, with no filter or sampler on the way: "
        "OTEL_TRACES_SAMPLER=always_on, or `trajectory.install()`, which keeps runs whole under any sampler.",
        "Before a short-lived process exits, call `trajectory.flush()` or your provider's `force_flush()`.",
    ),
    "dropped_attributes": (
        "Spans passed the SDK's limit of attributes or events, and lost messages or token counts.",
        "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000 and OTEL_SPAN_EVENT_COUNT_LIMIT=10000 in the agent.",
    ),
    "cut_content": (
        "Messages were cut short by a length limit.",
        "Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT in the agent.",
        "If the spans came out of Tempo, raise its `max_attribute_bytes`, which is 2,048 by default.",
    ),
    "no_run_id": (
        "No span has a run id, so each trace is a run, and a retry or a resume may read as a stranger.",
        _WRAP_IN_RUN,
        "If your spans already carry an id, name it: OTEL_TRAJECTORY_RUN_ID_ATTRIBUTE=your.attribute.",
    ),
    "no_goal": ("The telemetry does not say what the task was.", _WRAP_IN_RUN),
    "unknown_termination": (
        "The telemetry does not show why these runs stopped.",
        "Say so inside `with trajectory.run(...) as run`: `run.finish(answer)`, `run.fail(why)` or "
        "`run.interrupt(why)`.",
    ),
    "no_usage": (
        "Model calls have no token counts, so usage and cost are too low.",
        'For a streamed OpenAI call, pass `stream_options={"include_usage": True}` (LangChain: '
        "`stream_usage=True`). With `trajectory.model_call`, give `call.record` the counts.",
    ),
    "unpriced_model": (
        "No price is known for a model, so cost is missing.",
        "For a new public model, `pip install --upgrade genai-prices`. Otherwise set your own dollars per "
        "million tokens in place of these:",
    ),
    "missing_history": (
        "Prompts build on earlier ones that are not in the store.",
        "Ingest the run's earlier spans again.",
    ),
    "budget_unknown": (
        "A resumed run could not find out what it had spent, so its budget may have begun again.",
        "Resume with the carrier that `run.pause()` returns: `trajectory.run(task, resume=carrier)`.",
    ),
    "withheld": (
        "A detector of yours failed, so content was withheld instead of being stored unredacted.",
        "Mend the function named in OTEL_TRAJECTORY_DETECTORS or OTEL_TRAJECTORY_SLOW_DETECTORS.",
    ),
    "unreadable": (
        "Some spans could not be read, so only their place in the trace was kept.",
        "Ingest them into a scratch store with OTEL_TRAJECTORY_STRICT=1 to see the error.",
    ),
    "missing_sub_run": (
        "An ATIF file refers to a sub-agent's file that was not there.",
        "Keep an ATIF file and those that it refers to in one folder when you ingest it.",
    ),
    "imported_without_usage": (
        "These runs came from logs that hold no token counts, so their usage and cost are unknown.",
        "No setting adds them afterwards. Record new runs with `trajectory.install()`.",
    ),
    "no_retention": (
        "No retention policy is set, so every run is kept, with its content, until you delete it.",
        "otel-trajectory retention set --keep-failures 180d --keep-successes 14d",
        "Or, if you mean to keep them: otel-trajectory retention set forever",
    ),
}
"""Each problem's message and then its fixes, worst problem first."""

_GENAI_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ON_SPANS = f"set {_GENAI_SWITCH}=SPAN_ONLY and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental."

CAPTURE_SWITCHES = {
    "opentelemetry.util.genai": f"OpenTelemetry's GenAI instrumentations: {_ON_SPANS}",
    "opentelemetry.instrumentation.openai_v2": (
        f"OpenTelemetry's OpenAI instrumentation in its default mode: set {_GENAI_SWITCH}=true, and export "
        "log records as well as spans."
    ),
    "pydantic-ai": "pydantic-ai: `Agent.instrument_all(InstrumentationSettings(include_content=True))`.",
    "openinference": (
        "OpenInference: unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other "
        "OPENINFERENCE_HIDE_* variables."
    ),
    "opentelemetry.instrumentation.langchain": "OpenLLMetry: set TRACELOOP_TRACE_CONTENT=true.",
    "gcp.vertex.agent": f"Google ADK: {_ON_SPANS}",
    "ai": "Vercel AI SDK: leave `recordInputs` and `recordOutputs` on in its telemetry settings.",
    "com.anthropic.claude_code": (
        "Claude Code: set OTEL_LOG_USER_PROMPTS, OTEL_LOG_ASSISTANT_RESPONSES, OTEL_LOG_TOOL_DETAILS and "
        "OTEL_LOG_TOOL_CONTENT to 1, or `otel-trajectory ingest ~/.claude/projects`."
    ),
    "codex": (
        "Codex: set `log_user_prompt = true` under [otel] in config.toml. Its replies are only in its files: "
        "`otel-trajectory ingest ~/.codex/sessions`."
    ),
    "gemini-cli": (
        "Gemini CLI: set GEMINI_TELEMETRY_TRACES_ENABLED=true, or `otel-trajectory ingest ~/.gemini/tmp`."
    ),
    "github.copilot": (
        f"Copilot CLI: set {_GENAI_SWITCH}=true, or `otel-trajectory ingest ~/.copilot/session-state`."
    ),
    "otel_trajectory": "`trajectory.model_call`: pass it `messages`, and give `call.record` the reply.",
}
"""How to switch content on, by the start of the instrumentation's scope name."""

MAX_EXAMPLES = 3
_MAX_MODELS_NAMED = 5
# The problems that each of these causes, which are then not reported as well.
_EFFECTS = {
    "no_model_calls": ("no_content", "no_goal", "unknown_termination"),
    "content_not_kept": ("no_content", "no_goal"),
    "content_shed": ("no_content", "no_goal"),
    "no_content": ("no_goal",),
    "spans_lost": ("missing_parent",),
}
_RANK = {problem: rank for rank, problem in enumerate(REMEDIES)}


class Problem(Struct, kw_only=True):
    """One line of `doctor --json`. `runs` is how many have the problem, and zero for one of the store."""

    problem: str
    message: str
    fixes: list[str]
    runs: int = 0
    examples: list[str] = []


def diagnose(runs: Iterable[tuple[Trajectory, Collection[str]]]) -> tuple[int, list[Problem]]:
    """The number of runs, and their problems, worst first.

    Each run comes with the instrumentation scopes that recorded it, as far as they are known.
    """
    problems: dict[str, Problem] = {}
    unpriced: dict[str, None] = {}
    examined = 0
    for run, scopes in runs:
        examined += 1
        for kind, gap in _problems(run).items():
            problem = problems.setdefault(kind, problem_for(kind, gap))
            problem.runs += 1
            if len(problem.examples) < MAX_EXAMPLES:
                problem.examples.append(run.run_id)
            if kind == "no_content":
                problem.fixes = list(dict.fromkeys([*problem.fixes, *_capture_switches(scopes)]))
            elif kind == "unpriced_model":
                unpriced |= dict.fromkeys(_unpriced_models(run))
            elif kind == "several_tasks" and problem.runs == 1:
                problem.message += f" {_tasks_in(run)}"
    if "unpriced_model" in problems:
        _add_unpriced_models(problems["unpriced_model"], list(unpriced))
    return examined, sorted(problems.values(), key=lambda problem: _RANK.get(problem.problem, len(_RANK)))


def problem_for(kind: str, gap: Gap | None = None) -> Problem:
    """The problem with its fixes. A gap with no remedy, such as a user's own, keeps its message."""
    message, *fixes = REMEDIES.get(kind) or (gap.message if gap else kind,)
    return Problem(problem=kind, message=message, fixes=fixes)


def _problems(run: Trajectory) -> dict[str, Gap | None]:
    """A run's problems, without those that only follow from another."""
    if run.sampled_out:  # what it lacks was given up on purpose
        return {}
    problems: dict[str, Gap | None] = {_problem_kind(gap, run): gap for gap in run.gaps}
    if any(run.run_id in attempt.trace_ids for attempt in run.attempts):
        if run.agent is None and run.goal.task is None and {step.kind for step in run.steps} == {"tool"}:
            return {"orphaned_calls": None}
        problems["no_run_id"] = None
    if run.termination and run.termination.reason == "unknown" and run.started_at is not None:
        problems["unknown_termination"] = None
    explained = {effect for cause in problems for effect in _EFFECTS.get(cause, ())}
    return {problem: gap for problem, gap in problems.items() if problem not in explained}


def _problem_kind(gap: Gap, run: Trajectory) -> str:
    if (gap.kind, gap.message) == CONTENT_NOT_KEPT:
        return "content_not_kept"
    return "imported_without_usage" if gap.kind == "no_usage" and run.started_at is None else gap.kind


def _capture_switches(scopes: Collection[str]) -> list[str]:
    """The switches of the instrumentations that were seen, or all of them if none was."""
    seen = [text for prefix, text in CAPTURE_SWITCHES.items() if any(s.startswith(prefix) for s in scopes)]
    return seen or list(CAPTURE_SWITCHES.values())


def _tasks_in(run: Trajectory) -> str:
    tasks = 1 + sum(attempt.task is not None for attempt in run.attempts[1:])
    failed = len(failed_tasks(run))
    return f"The run {run.run_id!r} holds {tasks:,} tasks, and {failed:,} of those before the last failed."


def _unpriced_models(run: Trajectory) -> Iterator[str]:
    affected = {step_id for gap in run.gaps if gap.kind == "unpriced_model" for step_id in gap.steps}
    return (s.model for s in run.walk() if isinstance(s, ModelStep) and s.model and s.id in affected)


def _add_unpriced_models(problem: Problem, models: list[str]) -> None:
    named = models[:_MAX_MODELS_NAMED]
    if named:
        more = f" and {len(models) - len(named)} more" if len(models) > len(named) else ""
        problem.message = f"No price is known for {', '.join(named)}{more}, so cost is missing."
    prices = {model: {"input": 1.0, "output": 4.0} for model in named or ["MODEL"]}
    problem.fixes.append(f"OTEL_TRAJECTORY_PRICES={shlex.quote(to_json(prices))}")
