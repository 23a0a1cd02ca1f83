groups:
  - id: attributes.trajectory.member
    type: attribute_group
    brief: What places a span in its run.
    attributes:
      - ref: run.id
        requirement_level: required
      - ref: trajectory.attempt.id
        requirement_level: recommended
      - ref: trajectory.subrun.id
        requirement_level: recommended

  - id: span.trajectory.run
    type: span
    span_kind: internal
    stability: development
    extends: attributes.trajectory.member
    brief: An attempt or a sub-run. It links to the attempt before it, or to the step that started it.
    note: >-
      Its `trajectory.kind` is `run`, and its operation is `invoke_agent`.
    attributes:
      - ref: trajectory.kind
        requirement_level: required
      - ref: gen_ai.operation.name
        requirement_level: recommended
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: gen_ai.conversation.id
        requirement_level: recommended
      - ref: trajectory.termination.reason
        requirement_level: recommended
      - ref: trajectory.termination.source
        requirement_level: recommended
      - ref: trajectory.termination.cause
        requirement_level: recommended
      - ref: trajectory.termination.message
        requirement_level: recommended
      - ref: trajectory.termination.provisional
        requirement_level: recommended
      - ref: trajectory.answer
        requirement_level: recommended
      - ref: error.type
        requirement_level: recommended
      - ref: trajectory.parent.subrun.id
        requirement_level: recommended
      - ref: trajectory.parent.trace_id
        requirement_level: recommended
      - ref: trajectory.parent.span_id
        requirement_level: recommended
      - ref: trajectory.handoff
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: trajectory.replay_of
        requirement_level: recommended
      - ref: trajectory.started_by_run
        requirement_level: recommended
      - ref: trajectory.total.steps
        requirement_level: recommended
      - ref: trajectory.total.input_tokens
        requirement_level: recommended
      - ref: trajectory.total.output_tokens
        requirement_level: recommended
      - ref: trajectory.total.cost_usd
        requirement_level: recommended

  - id: span.trajectory.start
    type: span
    span_kind: internal
    stability: development
    extends: attributes.trajectory.member
    brief: A child of the run span that is ended at once, so that the goal survives a crash.
    note: >-
      Its `trajectory.kind` is `start`. The earlier conversation goes in `gen_ai.input.messages`.
    attributes:
      - ref: trajectory.kind
        requirement_level: required
      - ref: trajectory.release
        requirement_level: recommended
      - ref: trajectory.task
        requirement_level: recommended
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: gen_ai.conversation.id
        requirement_level: recommended
      - ref: gen_ai.system_instructions
        requirement_level: recommended
      - ref: gen_ai.input.messages
        requirement_level: recommended
      - ref: gen_ai.tool.definitions
        requirement_level: recommended
      - ref: trajectory.budget.steps
        requirement_level: recommended
      - ref: trajectory.budget.tokens
        requirement_level: recommended
      - ref: trajectory.budget.cost_usd
        requirement_level: recommended
      - ref: trajectory.budget.seconds
        requirement_level: recommended
      - ref: trajectory.attribute
        requirement_level: recommended
      - ref: trajectory.parent.subrun.id
        requirement_level: recommended
      - ref: trajectory.parent.trace_id
        requirement_level: recommended
      - ref: trajectory.parent.span_id
        requirement_level: recommended
      - ref: trajectory.handoff
        requirement_level: recommended
      - ref: trajectory.replay_of
        requirement_level: recommended
      - ref: trajectory.started_by_run
        requirement_level: recommended

  - id: span.trajectory.heartbeat
    type: span
    span_kind: internal
    stability: development
    extends: attributes.trajectory.member
    brief: A child of the run span, sent while nothing else is.
    note: >-
      Its `trajectory.kind` is `heartbeat`. Send one a minute from each silent attempt and sub-run, which
      reads as abandoned after 15 silent minutes. A process that is being stopped may send one with the
      termination.
    attributes:
      - ref: trajectory.kind
        requirement_level: required
      - ref: trajectory.termination.reason
        requirement_level: opt_in
      - ref: trajectory.termination.source
        requirement_level: opt_in
      - ref: trajectory.termination.cause
        requirement_level: opt_in
      - ref: trajectory.termination.message
        requirement_level: opt_in

  - id: span.trajectory.model
    type: span
    span_kind: client
    stability: development
    extends: attributes.trajectory.member
    brief: A GenAI inference span.
    note: >-
      Its operation is `chat`. Input tokens include those read from a cache or written to one, and output
      tokens include reasoning. Its parameters are the attributes under `gen_ai.request`, with an object as
      JSON text. They are kept as `temperature`, `top_p`, `top_k`, `max_tokens`, `frequency_penalty`,
      `presence_penalty`, `seed`, `stop`, `n`, `tool_choice`, `parallel_tool_calls`, `response_format`,
      `reasoning_effort`, `thinking_budget` and `service_tier`, however a provider spells them.
    attributes:
      - ref: gen_ai.operation.name
        requirement_level: required
      - ref: gen_ai.request.model
        requirement_level: required
      - ref: gen_ai.provider.name
        requirement_level: recommended
      - ref: trajectory.request.parameters
        requirement_level: recommended
      - ref: gen_ai.request.temperature
        requirement_level: recommended
      - ref: gen_ai.request.top_p
        requirement_level: recommended
      - ref: gen_ai.request.top_k
        requirement_level: recommended
      - ref: gen_ai.request.max_tokens
        requirement_level: recommended
      - ref: gen_ai.request.frequency_penalty
        requirement_level: recommended
      - ref: gen_ai.request.presence_penalty
        requirement_level: recommended
      - ref: gen_ai.request.seed
        requirement_level: recommended
      - ref: gen_ai.request.stop_sequences
        requirement_level: recommended
      - ref: gen_ai.request.choice.count
        requirement_level: recommended
      - ref: gen_ai.request.reasoning.level
        requirement_level: recommended
      - ref: gen_ai.response.model
        requirement_level: recommended
      - ref: gen_ai.response.id
        requirement_level: recommended
      - ref: gen_ai.response.finish_reasons
        requirement_level: recommended
      - ref: gen_ai.system_instructions
        requirement_level: recommended
      - ref: gen_ai.input.messages
        requirement_level: recommended
      - ref: gen_ai.output.messages
        requirement_level: recommended
      - ref: gen_ai.tool.definitions
        requirement_level: recommended
      - ref: gen_ai.usage.input_tokens
        requirement_level: recommended
      - ref: gen_ai.usage.output_tokens
        requirement_level: recommended
      - ref: gen_ai.usage.cache_read.input_tokens
        requirement_level: recommended
      - ref: gen_ai.usage.cache_write.input_tokens
        requirement_level: recommended
      - ref: gen_ai.usage.reasoning.output_tokens
        requirement_level: recommended
      - ref: error.type
        requirement_level: recommended
      - ref: trajectory.cost_usd
        requirement_level: opt_in

  - id: span.trajectory.tool
    type: span
    span_kind: internal
    stability: development
    extends: attributes.trajectory.member
    brief: A GenAI tool span.
    note: >-
      Its operation is `execute_tool`, and its arguments and result are JSON text. A failed call, of a tool or
      a model, has the status ERROR, its type in `error.type` and its message as the status description. A
      command's exit code is `process.exit.code`, which alone does not make the call a failure.
    attributes:
      - ref: gen_ai.operation.name
        requirement_level: required
      - ref: gen_ai.tool.name
        requirement_level: required
      - ref: gen_ai.tool.call.id
        requirement_level: recommended
      - ref: gen_ai.tool.call.arguments
        requirement_level: recommended
      - ref: gen_ai.tool.call.result
        requirement_level: recommended
      - ref: trajectory.irreversible
        requirement_level: recommended
      - ref: error.type
        requirement_level: recommended
      - ref: trajectory.data.as_of
        requirement_level: opt_in
      - ref: trajectory.data.max_age
        requirement_level: opt_in
      - ref: process.exit.code
        requirement_level: recommended
      - ref: trajectory.step.status
        requirement_level: opt_in

  - id: span.trajectory.tool_start
    type: span
    span_kind: internal
    stability: development
    extends: attributes.trajectory.member
    brief: A child of an irreversible tool's span, ended before the tool runs.
    note: >-
      Its `trajectory.kind` is `tool_start`.
    attributes:
      - ref: trajectory.kind
        requirement_level: required
      - ref: gen_ai.tool.name
        requirement_level: required
      - ref: gen_ai.tool.call.id
        requirement_level: recommended
      - ref: gen_ai.tool.call.arguments
        requirement_level: recommended

  - id: span.trajectory.event
    type: span
    span_kind: internal
    stability: development
    extends: attributes.trajectory.member
    brief: A step that is neither a model call nor a tool call, or a gap.
    note: >-
      Its `trajectory.kind` says which. A `user` span has the user's words as its message. A `cache_hit` has
      the value as `gen_ai.tool.call.result`. A `guardrail` or a `policy` has `trajectory.event.allowed`. An
      `approval` needs `trajectory.event.decision`, and has the tool as its name. A `cost` needs
      `trajectory.cost_usd`. An `escalation`, an `event` or a `gap` has a name and a message.
    attributes:
      - ref: trajectory.kind
        requirement_level: required
      - ref: trajectory.event.name
        requirement_level: recommended
      - ref: trajectory.event.message
        requirement_level: recommended
      - ref: trajectory.event.allowed
        requirement_level: recommended
      - ref: trajectory.event.decision
        requirement_level: recommended
      - ref: trajectory.event.by
        requirement_level: recommended
      - ref: gen_ai.tool.call.id
        requirement_level: recommended
      - ref: gen_ai.tool.call.result
        requirement_level: recommended
      - ref: trajectory.cost_usd
        requirement_level: recommended
      - ref: trajectory.data.as_of
        requirement_level: recommended
      - ref: trajectory.data.max_age
        requirement_level: recommended
      - ref: trajectory.attribute
        requirement_level: recommended
