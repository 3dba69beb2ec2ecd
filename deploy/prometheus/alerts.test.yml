# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: two workers make one alert, which ends with the incident
    interval: 1m
    input_series:
      - series: spanjudge_incident_open{instance="a", project="shop", metric="faithfulness", kind="quality", worse="true", cause="retrieval"}
        values: _x2 1x3 stale
      - series: spanjudge_incident_open{instance="b", project="shop", metric="faithfulness", kind="quality", worse="true", cause="retrieval"}
        values: _x2 1x3 stale
    alert_rule_test:
      - { eval_time: 1m, alertname: SpanjudgeQualityFell }
      - eval_time: 2m
        alertname: SpanjudgeQualityFell
        exp_alerts:
          - exp_labels: { severity: critical, project: shop, metric: faithfulness, kind: quality, worse: "true", cause: retrieval }
            exp_annotations: { summary: "faithfulness got worse in shop. Cause: retrieval." }
      - { eval_time: 2m, alertname: SpanjudgeQualityRose }
      - { eval_time: 2m, alertname: SpanjudgeScoringImpaired }
      - { eval_time: 7m, alertname: SpanjudgeQualityFell }

  - name: only a fall is blamed on the app
    interval: 1m
    input_series:
      - { series: 'spanjudge_incident_open{evaluator="local", kind="judge", worse="true"}', values: 1x2 }
      - { series: 'spanjudge_incident_open{kind="budget", worse="true"}', values: 1x2 }
      - { series: 'spanjudge_incident_open{project="shop", metric="rubric", kind="floor"}', values: 1x2 }
      - { series: 'spanjudge_incident_open{project="shop", metric="rubric", kind="quality", worse="false", cause="unknown"}', values: 1x2 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SpanjudgeQualityFell }
      - eval_time: 1m
        alertname: SpanjudgeJudgeChanged
        exp_alerts:
          - exp_labels: { severity: warning, evaluator: local, kind: judge, worse: "true" }
            exp_annotations: { summary: local scores the same turns differently than before. }
      - eval_time: 1m
        alertname: SpanjudgeScoringImpaired
        exp_alerts:
          - exp_labels: { severity: warning, kind: budget, worse: "true" }
            exp_annotations: { summary: Scoring is impaired (budget). Run `spanjudge status`. }
      - eval_time: 1m
        alertname: SpanjudgeUnderFloor
        exp_alerts:
          - exp_labels: { severity: critical, project: shop, metric: rubric, kind: floor }
            exp_annotations: { summary: rubric is under its floor in shop. }
      - eval_time: 1m
        alertname: SpanjudgeQualityRose
        exp_alerts:
          - exp_labels: { severity: info, project: shop, metric: rubric, kind: quality, worse: "false", cause: unknown }
            exp_annotations: { summary: "rubric got better in shop. Cause: unknown." }

  - name: one worker is enough, and a restart is no outage
    interval: 1m
    input_series:
      - { series: 'up{job="spanjudge", instance="a"}', values: 0x30 }
      - { series: 'up{job="spanjudge", instance="b"}', values: 1x9 0x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: SpanjudgeWorkerDown }
      - { eval_time: 13m, alertname: SpanjudgeWorkerDown }
      - eval_time: 16m
        alertname: SpanjudgeWorkerDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No spanjudge worker answers, so nothing is scored or watched." }

  - name: trouble must last
    interval: 1m
    input_series:
      - { series: 'spanjudge_loop_up{instance="a", loop="drift"}', values: 0x20 }
      - { series: 'spanjudge_alerts_unsent{instance="a", channel="webhook"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SpanjudgeLoopFailing }
      - { eval_time: 5m, alertname: SpanjudgeAlertsUnsent }
      - eval_time: 16m
        alertname: SpanjudgeLoopFailing
        exp_alerts:
          - exp_labels: { severity: warning, loop: drift }
            exp_annotations: { summary: A worker's loop "drift" keeps failing. Its log says why. }
      - eval_time: 16m
        alertname: SpanjudgeAlertsUnsent
        exp_alerts:
          - exp_labels: { severity: warning, channel: webhook }
            exp_annotations: { summary: Alerts are not reaching webhook. }
