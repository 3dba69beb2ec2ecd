# Every worker reports the store's view, so each rule takes the maximum or minimum over workers.
# The detector has already weighed the evidence: an incident needs no `for`.
groups:
  - name: spanjudge
    rules:
      - alert: SpanjudgeQualityFell
        expr: max without (instance) (spanjudge_incident_open{kind="quality", worse="true"})
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.metric }} got worse in {{ $labels.project }}. Cause: {{ $labels.cause }}."

      - alert: SpanjudgeQualityRose
        expr: max without (instance) (spanjudge_incident_open{kind="quality", worse="false"})
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.metric }} got better in {{ $labels.project }}. Cause: {{ $labels.cause }}."

      - alert: SpanjudgeJudgeChanged
        expr: max without (instance) (spanjudge_incident_open{kind="judge"})
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.evaluator }} scores the same turns differently than before."

      - alert: SpanjudgeUnderFloor
        expr: max without (instance) (spanjudge_incident_open{kind="floor"})
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.metric }} is under its floor in {{ $labels.project }}."

      - alert: SpanjudgeScoringImpaired
        expr: max without (instance) (spanjudge_incident_open{kind!~"quality|judge|floor"})
        labels: { severity: warning }
        annotations:
          summary: "Scoring is impaired ({{ $labels.kind }}). Run `spanjudge status`."

      # A worker cannot tell anyone of the rest.
      - alert: SpanjudgeWorkerDown
        expr: absent(up{job="spanjudge"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No spanjudge worker answers, so nothing is scored or watched.

      - alert: SpanjudgeLoopFailing
        expr: min without (instance) (spanjudge_loop_up) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A worker's loop \"{{ $labels.loop }}\" keeps failing. Its log says why."

      - alert: SpanjudgeAlertsUnsent
        expr: max without (instance) (spanjudge_alerts_unsent) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Alerts are not reaching {{ $labels.channel }}."
