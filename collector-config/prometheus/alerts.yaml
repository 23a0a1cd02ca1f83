# Prometheus rules for agents' outcomes. They fit a server's /metrics and the OTLP exporter's metrics alike.
#
# Each process has series of its own, which never fall. A series that is new has grown by its whole value,
# and increase() would miss that, though the first bad refund is the one that matters.
groups:
  - name: otel-trajectory
    rules:
      - record: trajectory:runs_counted:increase1h
        expr: |
          sum by (gen_ai_agent_name, trajectory_release, trajectory_outcome, trajectory_failure_class) (
            max_over_time(trajectory_runs_total[1h]) - last_over_time(trajectory_runs_total[1d] offset 1h)
            or max_over_time(trajectory_runs_total[1h])
          )
      - record: trajectory:runs_retracted:increase1h
        expr: |
          sum by (gen_ai_agent_name, trajectory_release, trajectory_outcome, trajectory_failure_class) (
            max_over_time(trajectory_runs_retracted_total[1h])
              - last_over_time(trajectory_runs_retracted_total[1d] offset 1h)
            or max_over_time(trajectory_runs_retracted_total[1h])
          )
      # A label or a judge that changes a run's outcome moves it from one of these series to another.
      - record: trajectory:runs:increase1h
        expr: |
          trajectory:runs_counted:increase1h - trajectory:runs_retracted:increase1h
          or trajectory:runs_counted:increase1h
          or -trajectory:runs_retracted:increase1h
      - record: trajectory:failure_rate:1h
        expr: |
          clamp(
            (
              sum by (gen_ai_agent_name) (trajectory:runs:increase1h{trajectory_outcome="failed"})
              or 0 * sum by (gen_ai_agent_name) (trajectory:runs:increase1h)
            )
            / (sum by (gen_ai_agent_name) (trajectory:runs:increase1h) >= 20),
            0, 1
          )
      - record: trajectory:irreversible_failures:increase1h
        expr: |
          sum by (gen_ai_agent_name, trajectory_release, gen_ai_tool_name, gen_ai_evaluation_name) (
            max_over_time(trajectory_irreversible_failures_total[1h])
              - last_over_time(trajectory_irreversible_failures_total[1d] offset 1h)
            or max_over_time(trajectory_irreversible_failures_total[1h])
          )
      - record: trajectory:cost:increase1h
        expr: |
          sum by (gen_ai_agent_name) (
            max_over_time(trajectory_cost_total[1h]) - last_over_time(trajectory_cost_total[1d] offset 1h)
            or max_over_time(trajectory_cost_total[1h])
          )

      - alert: AgentFailureRateRising
        expr: |
          trajectory:failure_rate:1h > 0.1
          unless trajectory:failure_rate:1h <= 2 * avg_over_time(trajectory:failure_rate:1h[1d] offset 1h)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ or $labels.gen_ai_agent_name \"an agent\" }} failed in the last hour"
          description: Run `otel-trajectory stats --by release --by failure --since 1h`.

      - alert: AgentIrreversibleActionFailedCheck
        expr: trajectory:irreversible_failures:increase1h > 0
        labels:
          severity: critical
        annotations:
          summary: "A call of {{ $labels.gen_ai_tool_name }} failed the check {{ $labels.gen_ai_evaluation_name }}"
          description: Run `otel-trajectory list --irreversible --failed-check any`.

      - alert: AgentRunsAbandoned
        expr: sum by (gen_ai_agent_name) (trajectory:runs:increase1h{trajectory_failure_class="abandoned"}) >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} runs of {{ or $labels.gen_ai_agent_name \"an agent\" }} fell silent in the last hour"
          description: Run `otel-trajectory list --cause abandoned`.

      - alert: AgentCostHigh
        expr: |
          trajectory:cost:increase1h > 10
          unless trajectory:cost:increase1h <= 3 * avg_over_time(trajectory:cost:increase1h[1d] offset 1h)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The runs of {{ or $labels.gen_ai_agent_name \"an agent\" }} cost ${{ $value | printf \"%.2f\" }} in the last hour"
          description: Run `otel-trajectory stats --by release --by model --since 1h`.
