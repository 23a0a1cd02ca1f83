# Every span goes both to otel-trajectory and to Tempo. For a laptop or a trial: see production.yaml.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}

exporters:
  otlp_http/trajectory:
    endpoint: ${env:TRAJECTORY_URL:-http://otel-trajectory:4318}
    headers:
      Authorization: Bearer ${env:OTEL_TRAJECTORY_WRITE_TOKEN:-none}
  otlp_http/tempo:
    endpoint: ${env:TRACE_BACKEND_URL:-http://tempo:4318}
  # Stands in for your log and metric backends, and prints only counts.
  debug:

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_http/trajectory, otlp_http/tempo]
    # Some instrumentations send messages as log events, and evaluators send their scores that way.
    logs:
      receivers: [otlp]
      exporters: [otlp_http/trajectory, debug]
    metrics:
      receivers: [otlp]
      exporters: [debug]
