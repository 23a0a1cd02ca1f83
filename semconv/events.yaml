groups:
  - id: event.trajectory.ended
    type: event
    name: trajectory.ended
    stability: development
    brief: An attempt ended or was found abandoned. The body is the whole trajectory as JSON text.
    attributes:
      - ref: run.id
        requirement_level: required
      - ref: trajectory.revision
        requirement_level: required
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
      - ref: trajectory.total.steps
        requirement_level: recommended
      - ref: trajectory.total.input_tokens
        requirement_level: recommended
      - ref: trajectory.total.output_tokens
        requirement_level: recommended
      - ref: trajectory.total.cost_usd
        requirement_level: recommended

  - id: event.trajectory.forgotten
    type: event
    name: trajectory.forgotten
    stability: development
    brief: The run was erased, and copies of it should be too.
    attributes:
      - ref: run.id
        requirement_level: required
