groups:
  - id: metric.trajectory.attempts
    type: metric
    metric_name: trajectory.attempts
    instrument: counter
    unit: "{attempt}"
    stability: development
    brief: Attempts that ended, by agent and reason.
    attributes:
      - ref: trajectory.termination.reason
        requirement_level: required
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended

  - id: metric.trajectory.attempt.duration
    type: metric
    metric_name: trajectory.attempt.duration
    instrument: histogram
    unit: "s"
    stability: development
    brief: How long an attempt worked, by agent and reason.
    attributes:
      - ref: trajectory.termination.reason
        requirement_level: required
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended

  - id: metric.trajectory.attempt.steps
    type: metric
    metric_name: trajectory.attempt.steps
    instrument: histogram
    unit: "{step}"
    stability: development
    brief: Model and tool calls in an attempt, by agent and reason.
    attributes:
      - ref: trajectory.termination.reason
        requirement_level: required
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended

  - id: metric.trajectory.tokens
    type: metric
    metric_name: trajectory.tokens
    instrument: counter
    unit: "{token}"
    stability: development
    brief: "Tokens, by agent and `gen_ai.token.type`."
    attributes:
      - ref: gen_ai.token.type
        requirement_level: required
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended

  - id: metric.trajectory.cost
    type: metric
    metric_name: trajectory.cost
    instrument: counter
    unit: "{USD}"
    stability: development
    brief: Spend, by agent.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended

  - id: metric.trajectory.runs
    type: metric
    metric_name: trajectory.runs
    instrument: counter
    unit: "{run}"
    stability: development
    brief: Runs that ended, by agent, release, outcome and failure class.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: trajectory.outcome
        requirement_level: recommended
      - ref: trajectory.failure_class
        requirement_level: recommended

  - id: metric.trajectory.runs.retracted
    type: metric
    metric_name: trajectory.runs.retracted
    instrument: counter
    unit: "{run}"
    stability: development
    brief: Earlier counts of `trajectory.runs` that no longer hold.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: trajectory.outcome
        requirement_level: recommended
      - ref: trajectory.failure_class
        requirement_level: recommended

  - id: metric.trajectory.check.failures
    type: metric
    metric_name: trajectory.check.failures
    instrument: counter
    unit: "{run}"
    stability: development
    brief: Failed runs, by agent, release and each check or judge that failed them.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: gen_ai.evaluation.name
        requirement_level: recommended

  - id: metric.trajectory.check.failures.retracted
    type: metric
    metric_name: trajectory.check.failures.retracted
    instrument: counter
    unit: "{run}"
    stability: development
    brief: Earlier counts of `trajectory.check.failures` that no longer hold.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: gen_ai.evaluation.name
        requirement_level: recommended

  - id: metric.trajectory.irreversible.failures
    type: metric
    metric_name: trajectory.irreversible.failures
    instrument: counter
    unit: "{call}"
    stability: development
    brief: Irreversible calls that a failed check cites, by agent, release, check and tool.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: gen_ai.evaluation.name
        requirement_level: recommended
      - ref: gen_ai.tool.name
        requirement_level: recommended

  - id: metric.trajectory.irreversible.failures.retracted
    type: metric
    metric_name: trajectory.irreversible.failures.retracted
    instrument: counter
    unit: "{call}"
    stability: development
    brief: Earlier counts of `trajectory.irreversible.failures` that no longer hold.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: gen_ai.evaluation.name
        requirement_level: recommended
      - ref: gen_ai.tool.name
        requirement_level: recommended

  - id: metric.trajectory.tool.calls
    type: metric
    metric_name: trajectory.tool.calls
    instrument: counter
    unit: "{call}"
    stability: development
    brief: Tool calls of runs that ended, by agent, release, tool and status.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: gen_ai.tool.name
        requirement_level: recommended
      - ref: trajectory.step.status
        requirement_level: recommended

  - id: metric.trajectory.tool.calls.retracted
    type: metric
    metric_name: trajectory.tool.calls.retracted
    instrument: counter
    unit: "{call}"
    stability: development
    brief: Earlier counts of `trajectory.tool.calls` that no longer hold.
    attributes:
      - ref: gen_ai.agent.name
        requirement_level: recommended
      - ref: trajectory.release
        requirement_level: recommended
      - ref: gen_ai.tool.name
        requirement_level: recommended
      - ref: trajectory.step.status
        requirement_level: recommended
