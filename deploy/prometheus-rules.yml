# Alerts on the metrics of `truegemm run --metrics` and `truegemm doctor --metrics`.
groups:
  - name: truegemm
    rules:
      # These two compare with 0, since a short run may end before its second scrape.
      - alert: TruegemmWrongResult
        expr: truegemm_findings_total{kind="wrong_result"} > 0
        labels:
          severity: critical
        annotations:
          summary: Run {{ $labels.run }} got a wrong result on {{ $labels.instance }}
          description: Drain the node, and run `truegemm diagnose` on the run's folder.
      - alert: TruegemmNaN
        expr: truegemm_findings_total{kind=~"nan|inf"} > 0 and on (instance, run) truegemm_running == 1
        labels:
          severity: warning
        annotations:
          summary: Run {{ $labels.run }} goes on after a NaN or an Inf
          description: "`truegemm report` names the line and the rank on which it began."
      - alert: TruegemmNothingChecked
        expr: >
          sum by (instance, run) (truegemm_checked_calls_total) == 0
          and on (instance, run) truegemm_running == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: No call of run {{ $labels.run }} has been checked on {{ $labels.instance }}
          description: "`truegemm doctor --reach` says why."
      - alert: TruegemmNodeBad
        expr: truegemm_doctor_status == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} computes wrongly"
          description: Drain the node. `truegemm doctor` finds the cause.
      - alert: TruegemmNodeUnknown
        expr: truegemm_doctor_status == 2
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: The health check cannot finish on {{ $labels.instance }}
          description: "`truegemm doctor --health` says why."
