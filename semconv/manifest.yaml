name: otel-trajectory
description: Attributes, spans, events and metrics that describe an agent's run.
# An identifier, not an address: nothing is served there.
schema_url: https://otel-trajectory.example/schemas/0.1.0
dependencies:
  # The last release that defines the GenAI attributes, `gen_ai.token.type` among them.
  - schema_url: https://opentelemetry.io/schemas/1.41.1
    registry_path: https://github.com/open-telemetry/semantic-conventions.git@v1.41.1[model]
