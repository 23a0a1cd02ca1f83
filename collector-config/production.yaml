# otel-trajectory gets every span, whole, through a queue on disk. The trace backend gets a sample, without
# what people and models said. Needs the contrib distribution, COLLECTOR_TOKEN and OTEL_TRAJECTORY_WRITE_TOKEN.
extensions:
  bearertokenauth/senders:
    token: ${env:COLLECTOR_TOKEN}
  bearertokenauth/trajectory:
    token: ${env:OTEL_TRAJECTORY_WRITE_TOKEN}
  # Spans wait here before redaction: give it a private volume that outlives the container.
  file_storage:
    directory: ${env:COLLECTOR_QUEUE:-/var/lib/otelcol/queue}
    create_directory: true
    directory_permissions: "0700"
    fsync: true
    compaction:
      directory: ${env:COLLECTOR_QUEUE:-/var/lib/otelcol/queue}
      on_start: true
      on_rebound: true

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
        max_recv_msg_size_mib: 20
        auth:
          authenticator: bearertokenauth/senders
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}
        auth:
          authenticator: bearertokenauth/senders

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

  # Frameworks keep finding new names for content, so an agent's span keeps only what is known to be safe.
  # Other spans pass as they are. Events come first, while the span still has the keys that give it away.
  transform/no_content:
    error_mode: propagate
    trace_statements:
      - context: spanevent
        conditions:
          - &from_an_agent "IsMatch(String(Keys(span.attributes)), \"\\\"(\
            gen_ai|llm|ai|openinference|traceloop|mlflow|langfuse|langsmith|logfire|gcp.vertex.agent\
            )[.]|trajectory.kind|(input|output).value|(sender|recipient)_agent_type\")"
          - IsMatch(spanevent.name, "^gen_ai[.]")
        statements:
          - keep_keys(spanevent.attributes, ["exception.type"])
      - context: span
        conditions:
          - *from_an_agent
        statements:
          - set(span.status.message, "")
          - "keep_matching_keys(span.attributes, \"^(\
            run.id|error.type|server.(address|port)|\
            gen_ai.(system|usage.*|(request|response).model|response.finish_reasons)|\
            gen_ai.(operation|provider|agent|workflow|tool).name|\
            gen_ai.(agent|conversation|response|tool.call).id|\
            openinference.span.kind|tool.name|llm.(model_name|provider|token_count.*)|\
            trajectory.(kind|handoff|irreversible|cost_usd|replay_of|started_by_run)|\
            trajectory.(attempt|subrun|parent|budget|total).*|\
            trajectory.termination.(reason|source|cause)|trajectory.event.(name|allowed|decision)\
            )$\")"

  tail_sampling:
    decision_wait: 30s
    # An agent's trace often outlasts the wait. Its later spans then follow the decision that was made.
    decision_cache:
      sampled_cache_size: 100000
      non_sampled_cache_size: 1000000
    policies:
      - name: errors
        type: status_code
        status_code:
          status_codes: [ERROR]
      - name: runs-that-fell-short
        type: string_attribute
        string_attribute:
          key: trajectory.termination.reason
          values: [error, budget_exhausted, interrupted]
      - name: a-tenth-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: 10

exporters:
  otlp_http/trajectory:
    endpoint: ${env:TRAJECTORY_URL:-http://otel-trajectory:4318}
    auth:
      authenticator: bearertokenauth/trajectory
    # No batch processor comes first, so a sender is answered only once its spans are on disk.
    sending_queue:
      storage: file_storage
      queue_size: 100000
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0s  # for ever
  otlp_http/traces:
    endpoint: ${env:TRACE_BACKEND_URL:-http://jaeger:4318}
    sending_queue:
      batch: {}
  # Stands in for your log and metric backends, and prints only counts.
  debug:

service:
  extensions: [bearertokenauth/senders, bearertokenauth/trajectory, file_storage]
  pipelines:
    traces/trajectory:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/trajectory]
    traces/sampled:
      receivers: [otlp]
      processors: [memory_limiter, transform/no_content, tail_sampling]
      exporters: [otlp_http/traces]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/trajectory, debug]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [debug]
