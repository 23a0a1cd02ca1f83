# Merged over ../jaeger.yaml and ../tempo.yaml, so that both backends get every span.
service:
  pipelines:
    traces:
      exporters: [otlp_http/trajectory, otlp_http/jaeger, otlp_http/tempo]
