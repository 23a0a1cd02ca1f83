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
