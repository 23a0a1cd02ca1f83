# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 5m
tests:
  - name: A failure rate that rises alerts, and one that is high but usual does not
    interval: 5m
    input_series:
      - series: trajectory_runs_total{gen_ai_agent_name="support", trajectory_outcome="success"}
        values: 0+9x72 655+7x24
      - series: trajectory_runs_total{gen_ai_agent_name="support", trajectory_outcome="failed"}
        values: _x73 3+3x24
      - series: trajectory_runs_total{gen_ai_agent_name="coder", trajectory_outcome="success"}
        values: 0+7x96
      - series: trajectory_runs_total{gen_ai_agent_name="coder", trajectory_outcome="failed"}
        values: 0+3x96
      - series: trajectory_runs_total{gen_ai_agent_name="rarely-used", trajectory_outcome="failed"}
        values: _x73 1+1x24
    alert_rule_test:
      - {eval_time: 6h, alertname: AgentFailureRateRising, exp_alerts: []}
      - eval_time: 7h10m
        alertname: AgentFailureRateRising
        exp_alerts:
          - exp_labels: {severity: warning, gen_ai_agent_name: support}
            exp_annotations:
              summary: 30% of the runs of support failed in the last hour
              description: Run `otel-trajectory stats --by release --by failure --since 1h`.

  - name: Labels move runs from one outcome to the other
    interval: 5m
    input_series:
      - series: trajectory_runs_total{gen_ai_agent_name="complained-of", trajectory_outcome="success"}
        values: 40x6
      - series: trajectory_runs_retracted_total{gen_ai_agent_name="complained-of", trajectory_outcome="success"}
        values: _ 10x5
      - series: trajectory_runs_total{gen_ai_agent_name="complained-of", trajectory_outcome="failed"}
        values: _ 10x5
      - series: trajectory_runs_total{gen_ai_agent_name="cleared", trajectory_outcome="failed"}
        values: 10x6
      - series: trajectory_runs_retracted_total{gen_ai_agent_name="cleared", trajectory_outcome="failed"}
        values: _ 10x5
      - series: trajectory_runs_total{gen_ai_agent_name="cleared", trajectory_outcome="success"}
        values: 30 40x5
    promql_expr_test:
      - eval_time: 20m
        expr: trajectory:failure_rate:1h
        exp_samples:
          - {labels: 'trajectory:failure_rate:1h{gen_ai_agent_name="complained-of"}', value: 0.25}
          - {labels: 'trajectory:failure_rate:1h{gen_ai_agent_name="cleared"}', value: 0}

  - name: The first bad refund of each process alerts, and a missed scrape does not
    interval: 5m
    input_series:
      - series: trajectory_irreversible_failures_total{process="a", gen_ai_tool_name="refund", gen_ai_evaluation_name="grounded"}
        values: _x2 1x20 stale _ 1x10 stale
      - series: trajectory_irreversible_failures_total{process="b", gen_ai_tool_name="refund", gen_ai_evaluation_name="grounded"}
        values: _x38 1x5
    alert_rule_test:
      - {eval_time: 5m, alertname: AgentIrreversibleActionFailedCheck, exp_alerts: []}
      - eval_time: 10m
        alertname: AgentIrreversibleActionFailedCheck
        exp_alerts: &refund
          - exp_labels: {severity: critical, gen_ai_tool_name: refund, gen_ai_evaluation_name: grounded}
            exp_annotations:
              summary: A call of refund failed the check grounded
              description: Run `otel-trajectory list --irreversible --failed-check any`.
      - {eval_time: 3h, alertname: AgentIrreversibleActionFailedCheck, exp_alerts: []}
      - {eval_time: 3h10m, alertname: AgentIrreversibleActionFailedCheck, exp_alerts: *refund}

  - name: Abandoned runs alert until they are resumed
    interval: 5m
    input_series:
      - series: trajectory_runs_total{trajectory_outcome="failed", trajectory_failure_class="abandoned"}
        values: 1 2 3x6
      - series: trajectory_runs_retracted_total{trajectory_outcome="failed", trajectory_failure_class="abandoned"}
        values: _x4 2x4
    alert_rule_test:
      - {eval_time: 5m, alertname: AgentRunsAbandoned, exp_alerts: []}
      - eval_time: 10m
        alertname: AgentRunsAbandoned
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 3 runs of an agent fell silent in the last hour
              description: Run `otel-trajectory list --cause abandoned`.
      - {eval_time: 25m, alertname: AgentRunsAbandoned, exp_alerts: []}

  - name: Spending alerts when it is well above the usual
    interval: 5m
    input_series:
      - series: trajectory_cost_total{gen_ai_agent_name="support"}
        values: 0+1x72 82+10x24
    alert_rule_test:
      - {eval_time: 6h, alertname: AgentCostHigh, exp_alerts: []}
      - eval_time: 7h
        alertname: AgentCostHigh
        exp_alerts:
          - exp_labels: {severity: warning, gen_ai_agent_name: support}
            exp_annotations:
              summary: The runs of support cost $120.00 in the last hour
              description: Run `otel-trajectory stats --by release --by model --since 1h`.
