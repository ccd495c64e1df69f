# Prometheus alert rules. docs/operations.md says what to do on each.
# They expect one installation, scraped by jobs whose names begin with "adpick".
# Every server reports the same pipeline figures, so rules on those take the maximum, not the sum.
groups:
  - name: adpick-serving
    rules:
      - alert: AdpickNoServer
        expr: absent(adpick_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No adpick server is ready.

      - alert: AdpickProcessDown
        expr: up{job=~"adpick.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: AdpickRedisDown
        expr: adpick_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds Redis down, full, read-only or wiped."

      - alert: AdpickSnapshotStale
        expr: adpick_snapshot_age_seconds > 900
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} serves from a snapshot that is over 15 minutes old."

      - alert: AdpickServerErrors
        expr: sum by (code) (rate(adpick_errors_total{code=~"internal|unavailable|not_ready"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests keep failing with {{ $labels.code }}."

      - alert: AdpickRequestsRefused
        expr: >
          sum by (code) (rate(adpick_errors_total{code!~"internal|unavailable|not_ready"}[2m]))
          > scalar(clamp_min(0.01 * (sum(rate(adpick_decisions_total[2m])) or vector(0)), 0.1))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of requests are refused with {{ $labels.code }}."

      - alert: AdpickSelectSlow
        expr: >
          histogram_quantile(0.99,
            sum by (instance, le) (rate(adpick_select_seconds_bucket{route="select"}[5m]))
          ) > 0.005
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of selects on {{ $labels.instance }} take more than 5 ms."

  - name: adpick-counting
    rules:
      - alert: AdpickNoWorker
        expr: absent(adpick_worker_healthy == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No adpick worker is making progress.

      - alert: AdpickWorkerStalled
        expr: adpick_worker_healthy == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} makes no progress."

      - alert: AdpickCountingBehind
        expr: max(adpick_pipeline_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Counting is {{ $value | humanizeDuration }} behind."

      - alert: AdpickEvaluationBehind
        expr: max(adpick_evaluator_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shares and verdicts are {{ $value | humanizeDuration }} behind the counts."

      - alert: AdpickNothingCounted
        expr: >
          max(rate(adpick_events_total{outcome="counted"}[2m])) == 0
          and sum(rate(adpick_decisions_total[2m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Decisions are being made, but no event is counted.

      - alert: AdpickDeadLetters
        expr: >
          max(rate(adpick_events_total{outcome="rejected"}[5m]))
          > 0.01 * max(rate(adpick_events_total{outcome="counted"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over one event becomes a dead letter for every 100 that count.

      - alert: AdpickEventsLost
        expr: >
          max by (outcome) (rate(adpick_events_total{outcome=~"late|orphan"}[5m]))
          > 0.001 * scalar(max(rate(adpick_events_total{outcome="counted"}[5m])))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over one event is {{ $labels.outcome }} for every 1,000 that count."

  # A server names at most 200 experiments. One more alert, with no name, stands for any others.
  - name: adpick-experiments
    rules:
      - alert: AdpickVerdictWaiting
        expr: >
          max by (experiment) (adpick_attention{kind="verdict_waiting"})
          or max(adpick_experiments_attention{kind="verdict_waiting"})
          > scalar(max(count by (instance) (adpick_attention{kind="verdict_waiting"})) or vector(0))
        for: 1m
        labels: {severity: info}
        annotations:
          summary: '{{ or $labels.experiment "An experiment" }} has a verdict that waits for an operator.'

      - alert: AdpickVerdictReopened
        expr: >
          max by (experiment) (adpick_attention{kind="reopened"})
          or max(adpick_experiments_attention{kind="reopened"})
          > scalar(max(count by (instance) (adpick_attention{kind="reopened"})) or vector(0))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.experiment "An experiment" }} has had its verdict reopened.'

      - alert: AdpickGuardrailBreached
        expr: >
          max by (experiment) (adpick_attention{kind="guardrail"})
          or max(adpick_experiments_attention{kind="guardrail"})
          > scalar(max(count by (instance) (adpick_attention{kind="guardrail"})) or vector(0))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.experiment "An experiment" }} has an arm that is past a guardrail.'

      - alert: AdpickEvaluationFailed
        expr: >
          max by (experiment) (adpick_attention{kind="judge_failed"})
          or max(adpick_experiments_attention{kind="judge_failed"})
          > scalar(max(count by (instance) (adpick_attention{kind="judge_failed"})) or vector(0))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.experiment "An experiment" }} cannot be evaluated, and serves its last shares.'
