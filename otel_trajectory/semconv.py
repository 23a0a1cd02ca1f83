"""Attribute names and values. A test holds them to the registry in semconv/."""

SCOPE = "otel_trajectory"  # the instrumentation scope of the spans that our API makes

# On every span of a run, and in baggage.
RUN_ID = "run.id"
ATTEMPT_ID = "trajectory.attempt.id"
SUBRUN_ID = "trajectory.subrun.id"

# Which of our spans this is. Model and tool calls are plain GenAI spans and have none.
KIND = "trajectory.kind"
KIND_RUN = "run"  # an attempt or a sub-run, from start to stop
KIND_START = "start"  # a child of the run span, ended at once, that carries the goal
KIND_HEARTBEAT = "heartbeat"
KIND_TOOL_START = "tool_start"  # a child of an irreversible tool's span, ended before the tool runs
KIND_USER = "user"
KIND_CACHE_HIT = "cache_hit"
KIND_GUARDRAIL = "guardrail"
KIND_POLICY = "policy"
KIND_APPROVAL = "approval"
KIND_ESCALATION = "escalation"
KIND_COST = "cost"
KIND_EVENT = "event"
KIND_GAP = "gap"  # something that the recorder knows it lost or could not find out
KIND_LABEL = "label"

# On a sub-run's run and start spans.
PARENT_SUBRUN_ID = "trajectory.parent.subrun.id"
PARENT_TRACE_ID = "trajectory.parent.trace_id"
PARENT_SPAN_ID = "trajectory.parent.span_id"
HANDOFF = "trajectory.handoff"

# The goal, on the start span, with AGENT_NAME, CONVERSATION_ID, SYSTEM_INSTRUCTIONS, TOOL_DEFINITIONS
# and, for the earlier conversation, INPUT_MESSAGES.
TASK = "trajectory.task"
BUDGET_STEPS = "trajectory.budget.steps"
BUDGET_TOKENS = "trajectory.budget.tokens"
BUDGET_COST_USD = "trajectory.budget.cost_usd"
BUDGET_SECONDS = "trajectory.budget.seconds"
ATTRIBUTE_PREFIX = "trajectory.attribute."
RELEASE = "trajectory.release"
REPLAY_OF = "trajectory.replay_of"
STARTED_BY_RUN = "trajectory.started_by_run"

# The termination, on the run span. Without a reason, the fold infers one from the steps.
TERMINATION_REASON = "trajectory.termination.reason"
TERMINATION_SOURCE = "trajectory.termination.source"
TERMINATION_CAUSE = "trajectory.termination.cause"
TERMINATION_MESSAGE = "trajectory.termination.message"
TERMINATION_PROVISIONAL = "trajectory.termination.provisional"  # for searches only: the fold infers its own
ANSWER = "trajectory.answer"

# Totals on the run span, for searches in a trace backend. The fold adds up the steps instead.
TOTAL_STEPS = "trajectory.total.steps"
TOTAL_INPUT_TOKENS = "trajectory.total.input_tokens"
TOTAL_OUTPUT_TOKENS = "trajectory.total.output_tokens"
TOTAL_COST_USD = "trajectory.total.cost_usd"

# Steps.
IRREVERSIBLE = "trajectory.irreversible"
DATA_AS_OF = "trajectory.data.as_of"  # RFC 3339: when an observation or cache entry was last true
DATA_MAX_AGE = "trajectory.data.max_age"  # seconds
COST_USD = "trajectory.cost_usd"
REQUEST_PARAMETERS = "trajectory.request.parameters"  # of a model call, as one JSON object
STEP_STATUS = "trajectory.step.status"  # of a tool call in an imported run, where its file says
IMPORTED_FIELDS = "trajectory.imported.fields"
EVENT_NAME = "trajectory.event.name"
EVENT_MESSAGE = "trajectory.event.message"
EVENT_ALLOWED = "trajectory.event.allowed"
EVENT_DECISION = "trajectory.event.decision"
EVENT_BY = "trajectory.event.by"

# On a label, beside the attributes of a GenAI evaluation.
LABEL_GOOD = "trajectory.label.good"
LABEL_BY = "trajectory.label.by"
LABEL_STEP = "trajectory.label.step"

# On the resource of what a fleet sends, so that a server can tell when keys differ.
KEY_ID = "trajectory.pseudonym.key_id"

# What we export. A log record with this event name, or from this scope, is ignored on the way back in.
EXPORT_SCOPE = "otel_trajectory.export"
TRAJECTORY_EVENT = "trajectory.ended"
FORGOTTEN_EVENT = "trajectory.forgotten"
REVISION = "trajectory.revision"
METRIC_ATTEMPTS = "trajectory.attempts"
METRIC_DURATION = "trajectory.attempt.duration"
METRIC_STEPS = "trajectory.attempt.steps"
METRIC_TOKENS = "trajectory.tokens"
METRIC_COST = "trajectory.cost"
METRIC_RUNS = "trajectory.runs"
METRIC_CHECK_FAILURES = "trajectory.check.failures"
METRIC_IRREVERSIBLE_FAILURES = "trajectory.irreversible.failures"
METRIC_TOOL_CALLS = "trajectory.tool.calls"
METRIC_RUNS_RETRACTED = "trajectory.runs.retracted"
METRIC_CHECK_FAILURES_RETRACTED = "trajectory.check.failures.retracted"
METRIC_IRREVERSIBLE_FAILURES_RETRACTED = "trajectory.irreversible.failures.retracted"
METRIC_TOOL_CALLS_RETRACTED = "trajectory.tool.calls.retracted"
OUTCOME = "trajectory.outcome"
FAILURE_CLASS = "trajectory.failure_class"

# OpenTelemetry's own names.
OPERATION = "gen_ai.operation.name"
AGENT_NAME = "gen_ai.agent.name"
CONVERSATION_ID = "gen_ai.conversation.id"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_PREFIX = "gen_ai.request."  # and the name of a parameter
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_NAME = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHED_INPUT_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
TOKEN_TYPE = "gen_ai.token.type"
EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_LABEL = "gen_ai.evaluation.score.label"
EVALUATION_SCORE = "gen_ai.evaluation.score.value"
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"
ERROR_TYPE = "error.type"
EXIT_CODE = "process.exit.code"
SERVICE_VERSION = "service.version"
