name: otel-trajectory
description: Attributes, spans, events and metrics that describe an agent's run.
# An identifier, not an address: nothing is served there.
schema_url: https://otel-trajectory.example/schemas/0.1.0
dependencies:
  - schema_url: https://opentelemetry.io/schemas/gen-ai-dev/1.42.0-dev
    registry_path: https://github.com/open-telemetry/semantic-conventions-genai.git[model]
