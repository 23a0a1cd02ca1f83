groups:
  - id: registry.trajectory.ids
    type: attribute_group
    display_name: Ids
    brief: On every span of a run, and in baggage.
    attributes:
      - id: run.id
        stability: development
        type: string
        brief: >-
          The run: all work for one goal, over any number of traces, processes and days. At most 200
          printable characters.
        examples: ["4471"]
      - id: trajectory.attempt.id
        stability: development
        type: string
        brief: A random id for one stretch of the run. Sub-runs keep that of the attempt they are in.
        examples: ["3d2b94d5137bc797"]
      - id: trajectory.subrun.id
        stability: development
        type: string
        brief: A random id for a sub-run. Absent at top level.
        examples: ["c9e9ddbbe105e264"]
      - id: trajectory.kind
        stability: development
        type:
          members:
            - id: run
              value: run
              stability: development
              brief: An attempt or a sub-run, from start to stop.
            - id: start
              value: start
              stability: development
              brief: The beginning of one, with its goal.
            - id: heartbeat
              value: heartbeat
              stability: development
              brief: A sign of life.
            - id: tool_start
              value: tool_start
              stability: development
              brief: The beginning of an irreversible tool call.
            - id: user
              value: user
              stability: development
              brief: Something the user said after the task.
            - id: cache_hit
              value: cache_hit
              stability: development
              brief: An answer from a cache.
            - id: guardrail
              value: guardrail
              stability: development
              brief: A check on content.
            - id: policy
              value: policy
              stability: development
              brief: A check of an action against a rule.
            - id: approval
              value: approval
              stability: development
              brief: A request for approval, or a decision.
            - id: escalation
              value: escalation
              stability: development
              brief: A hand-over to a person.
            - id: cost
              value: cost
              stability: development
              brief: Spend on something other than a model.
            - id: event
              value: event
              stability: development
              brief: Any other step.
            - id: gap
              value: gap
              stability: development
              brief: Something known to be missing.
            - id: label
              value: label
              stability: development
              brief: A judgement of the run.
        brief: Which of our spans this is. Model and tool calls have none. Not in baggage.

  - id: registry.trajectory.goal
    type: attribute_group
    display_name: Goal
    brief: On the start span.
    attributes:
      - id: trajectory.task
        stability: development
        type: string
        brief: What the agent was asked to do.
        examples: ["Refund order A-17"]
      - id: trajectory.budget.steps
        stability: development
        type: int
        brief: The most model and tool calls, over all attempts and sub-runs.
        examples: [40]
      - id: trajectory.budget.tokens
        stability: development
        type: int
        brief: The most input and output tokens.
        examples: [200000]
      - id: trajectory.budget.cost_usd
        stability: development
        type: double
        brief: The most US dollars.
        examples: [0.5]
      - id: trajectory.budget.seconds
        stability: development
        type: double
        brief: The most working time. Waiting between attempts does not count.
        examples: [300.0]
      - id: trajectory.attribute
        stability: development
        type: template[string]
        brief: >-
          The application's own attributes, such as `trajectory.attribute.tenant`. Also on an `event` span.
        examples: ["acme"]
      - id: trajectory.release
        stability: development
        type: string
        brief: The version of the application. Without it, the resource's `service.version` is taken.
        examples: ["v2"]
      - id: trajectory.replay_of
        stability: development
        type: string
        brief: The run that this one replays. A replay is left out of statistics.
        examples: ["4470"]
      - id: trajectory.started_by_run
        stability: development
        type: string
        brief: Another run, inside which this one was opened.
        examples: ["4470"]

  - id: registry.trajectory.parent
    type: attribute_group
    display_name: Sub-runs
    brief: On a sub-run's run and start spans.
    attributes:
      - id: trajectory.parent.subrun.id
        stability: development
        type: string
        brief: The sub-run that started this one. Absent if the top level did.
        examples: ["7f3a9c01d2e4b658"]
      - id: trajectory.parent.trace_id
        stability: development
        type: string
        brief: >-
          The trace of the span that started it, in hex. It repeats the span link, which some backends drop.
        examples: ["4bf92f3577b34da6a3ce929d0e0e4736"]
      - id: trajectory.parent.span_id
        stability: development
        type: string
        brief: The span that started it, in hex.
        examples: ["00f067aa0ba902b7"]
      - id: trajectory.handoff
        stability: development
        type: boolean
        brief: "Control does not come back: this sub-run's answer and termination become the run's."

  - id: registry.trajectory.ending
    type: attribute_group
    display_name: Ending
    brief: On the run span.
    attributes:
      - id: trajectory.termination.reason
        stability: development
        type:
          members:
            - id: goal_achieved
              value: goal_achieved
              stability: development
              brief: The agent finished its task.
            - id: budget_exhausted
              value: budget_exhausted
              stability: development
              brief: It reached a limit.
            - id: error
              value: error
              stability: development
              brief: It failed.
            - id: interrupted
              value: interrupted
              stability: development
              brief: It was paused, cancelled or handed to a person.
            - id: unknown
              value: unknown
              stability: development
              brief: The telemetry cannot tell.
        brief: Why it stopped. Without it, a reason is inferred from the steps.
      - id: trajectory.termination.source
        stability: development
        type:
          members:
            - id: declared
              value: declared
              stability: development
              brief: The application said so.
            - id: inferred
              value: inferred
              stability: development
              brief: It was read from an exception or the steps.
        brief: "Who says so. The default is `declared`."
      - id: trajectory.termination.cause
        stability: development
        type: string
        brief: >-
          Narrows the reason: `max_steps`, `max_tokens`, `max_cost`, `max_seconds`, `awaiting_approval`,
          `escalated`, `cancelled`, or an exception's type.
        examples: ["awaiting_approval"]
      - id: trajectory.termination.message
        stability: development
        type: string
        brief: The reason in words.
        examples: ["The refund is over the limit"]
      - id: trajectory.termination.provisional
        stability: development
        type: boolean
        brief: >-
          The reason is the recorder's own reading of the steps, for searches in a trace backend. The
          trajectory's is inferred anew.
      - id: trajectory.answer
        stability: development
        type: string
        brief: What the run gave as its result.
        examples: ["Refunded."]
      - id: trajectory.total.steps
        stability: development
        type: int
        brief: >-
          Model and tool calls so far. Totals are for searches: a trajectory adds up its steps instead.
        examples: [12]
      - id: trajectory.total.input_tokens
        stability: development
        type: int
        brief: Input tokens so far.
        examples: [900]
      - id: trajectory.total.output_tokens
        stability: development
        type: int
        brief: Output tokens so far.
        examples: [40]
      - id: trajectory.total.cost_usd
        stability: development
        type: double
        brief: US dollars so far.
        examples: [0.00265]

  - id: registry.trajectory.step
    type: attribute_group
    display_name: Steps
    brief: On model, tool and event spans.
    attributes:
      - id: trajectory.irreversible
        stability: development
        type: boolean
        brief: The tool's action cannot be undone.
      - id: trajectory.data.as_of
        stability: development
        type: string
        brief: When a tool's result or a cache entry was last known to be true, in RFC 3339.
        examples: ["2026-03-01T09:30:00Z"]
      - id: trajectory.data.max_age
        stability: development
        type: double
        brief: How many seconds old that data may be.
        examples: [3600.0]
      - id: trajectory.cost_usd
        stability: development
        type: double
        brief: "What a `cost` step spent, or a model call's known cost, which replaces the list price."
        examples: [0.005]
      - id: trajectory.request.parameters
        stability: development
        type: string
        brief: All of a model call's parameters, as one JSON object. It replaces those that GenAI names.
        examples: ['{"temperature": 0}']
      - id: trajectory.imported.fields
        stability: development
        type: string
        brief: Written only by `ingest`, for a server. As JSON, the ids and figures that have no attribute of their own.
        examples: ['{"estimated_cost_usd":0.02}']
      - id: trajectory.step.status
        stability: development
        type:
          members:
            - id: ok
              value: ok
              stability: development
              brief: It ran.
            - id: failed
              value: failed
              stability: development
              brief: It failed.
            - id: not_run
              value: not_run
              stability: development
              brief: It was asked for and never ran.
            - id: unfinished
              value: unfinished
              stability: development
              brief: It has no known end.
        brief: The outcome of a tool call in an imported run, where its file states one.
      - id: trajectory.event.name
        stability: development
        type: string
        brief: The cache, guardrail, policy, tool to approve, service paid or event; or a gap's kind.
        examples: ["refund-limit"]
      - id: trajectory.event.message
        stability: development
        type: string
        brief: The user's words, or a sentence on the event or gap.
        examples: ["Yes, go ahead"]
      - id: trajectory.event.allowed
        stability: development
        type: boolean
        brief: Whether a guardrail or policy let the run go on.
      - id: trajectory.event.decision
        stability: development
        type:
          members:
            - id: requested
              value: requested
              stability: development
              brief: Approval was asked for.
            - id: granted
              value: granted
              stability: development
              brief: It was given.
            - id: denied
              value: denied
              stability: development
              brief: It was refused.
        brief: The state of an approval.
      - id: trajectory.event.by
        stability: development
        type: string
        brief: Who decided.
        examples: ["ops"]

  - id: registry.trajectory.label
    type: attribute_group
    display_name: Labels
    brief: On an evaluation event or a label span.
    attributes:
      - id: trajectory.label.good
        stability: development
        type: boolean
        brief: Whether the label speaks well of the run.
      - id: trajectory.label.by
        stability: development
        type: string
        brief: Who gave it.
        examples: ["user-81"]
      - id: trajectory.label.step
        stability: development
        type: string
        brief: The id or the number of the step that it is about.
        examples: ["4.2"]

  - id: registry.trajectory.export
    type: attribute_group
    display_name: Export
    brief: On what otel-trajectory itself sends.
    attributes:
      - id: trajectory.revision
        stability: development
        type: int
        brief: Grows with every record of the run. Of two copies, keep the higher.
        examples: [41]
      - id: trajectory.outcome
        stability: development
        type: string
        brief: Whether a run that ended has `failed`, is a `success`, or is `other`, as when it was interrupted.
        examples: [failed]
      - id: trajectory.failure_class
        stability: development
        type: string
        brief: The class of a failed run.
        examples: [abandoned]
      - id: trajectory.pseudonym.key_id
        stability: development
        type: string
        brief: >-
          On the resource: names the key behind the pseudonyms, so that a server can tell when senders' keys
          differ.
        examples: ["9f2c"]
