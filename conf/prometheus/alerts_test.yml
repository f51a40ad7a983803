# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: two hosts over the default budget raise one alert, with the ratio as it is
    interval: 1m
    input_series:
      - series: 'filterd_false_positive_ratio{job="filterd", instance="a"}'
        values: 0.002x30
      - series: 'filterd_false_positive_ratio{job="filterd", instance="b"}'
        values: 0.002x30
      - series: 'filterd_false_positives{job="filterd", instance="a"}'
        values: 4x30
      - series: 'filterd_false_positives{job="filterd", instance="b"}'
        values: 4x30
    alert_rule_test:
      - eval_time: 10m
        alertname: FilterdFalsePositivesOverBudget
        exp_alerts: []
      - eval_time: 20m
        alertname: FilterdFalsePositivesOverBudget
        exp_alerts:
          - exp_labels: {job: filterd, severity: warning}
            exp_annotations:
              summary: Users have rescued 0.2% of their good mail
              action: Run `filterd explain` on a rescued message, and `filterd model list`.

  - name: two hosts' ratios are not added, and the config's budget wins
    interval: 1m
    input_series:
      - series: 'filterd_false_positive_ratio{job="filterd", instance="a"}'
        values: 0.004x30 0.006x30
      - series: 'filterd_false_positive_ratio{job="filterd", instance="b"}'
        values: 0.004x30 0.006x30
      - series: 'filterd_false_positives{job="filterd", instance="a"}'
        values: 4x60
      - series: 'filterd_false_positives{job="filterd", instance="b"}'
        values: 4x60
      - series: 'filterd_false_positive_budget{job="filterd", instance="a"}'
        values: 0.005x60
      - series: 'filterd_false_positive_budget{job="filterd", instance="b"}'
        values: 0.005x60
    alert_rule_test:
      - eval_time: 30m
        alertname: FilterdFalsePositivesOverBudget
        exp_alerts: []
      - eval_time: 50m
        alertname: FilterdFalsePositivesOverBudget
        exp_alerts:
          - exp_labels: {job: filterd, severity: warning}
            exp_annotations:
              summary: Users have rescued 0.6% of their good mail
              action: Run `filterd explain` on a rescued message, and `filterd model list`.

  - name: two reports are too few, also when two hosts repeat them
    interval: 1m
    input_series:
      - series: 'filterd_false_positive_ratio{job="filterd", instance="a"}'
        values: 0.05x30
      - series: 'filterd_false_positive_ratio{job="filterd", instance="b"}'
        values: 0.05x30
      - series: 'filterd_false_positives{job="filterd", instance="a"}'
        values: 2x30
      - series: 'filterd_false_positives{job="filterd", instance="b"}'
        values: 2x30
    alert_rule_test:
      - eval_time: 30m
        alertname: FilterdFalsePositivesOverBudget
        exp_alerts: []

  - name: model not ready
    interval: 1m
    input_series:
      - series: 'filterd_model_ready{job="filterd", instance="a"}'
        values: 0x20 1x10
      - series: 'filterd_model_ready{job="filterd", instance="b"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 10m
        alertname: FilterdModelNotReady
        exp_alerts: []
      - eval_time: 20m
        alertname: FilterdModelNotReady
        exp_alerts:
          - exp_labels: {job: filterd, instance: a, severity: warning}
            exp_annotations:
              summary: a flags no spam, as its model is not ready
              action: Run `filterd status`. A new site needs `filterd train`.
      - eval_time: 25m
        alertname: FilterdModelNotReady
        exp_alerts: []

  - name: unscored mail
    interval: 1m
    input_series:
      - series: 'filterd_exempt_messages_total{job="filterd", instance="a", reason="unscored"}'
        values: 0x5 1x30
      - series: 'filterd_exempt_messages_total{job="filterd", instance="a", reason="always-pass"}'
        values: 0+5x35
    alert_rule_test:
      - eval_time: 5m
        alertname: FilterdUnscoredMail
        exp_alerts: []
      - eval_time: 10m
        alertname: FilterdUnscoredMail
        exp_alerts:
          - exp_labels: {job: filterd, instance: a, reason: unscored, severity: warning}
            exp_annotations:
              summary: a has passed mail unscored
              action: Look for "scoring failed" in its log.
      - eval_time: 30m
        alertname: FilterdUnscoredMail
        exp_alerts: []

  - name: a next hop that fails at every retry, and one that failed once
    interval: 1m
    input_series:
      - series: 'filterd_problems_total{job="filterd", instance="a", kind="relay"}'
        values: 0 1x4 2x4 3x4 4x4 5x20
      - series: 'filterd_problems_total{job="filterd", instance="b", kind="relay"}'
        values: 0 1x40
    alert_rule_test:
      - eval_time: 12m
        alertname: FilterdNextHopFailing
        exp_alerts: []
      - eval_time: 17m
        alertname: FilterdNextHopFailing
        exp_alerts:
          - exp_labels: {job: filterd, instance: a, kind: relay, severity: critical}
            exp_annotations:
              summary: a cannot pass mail on, so mail is waiting
              action: Run `filterd check`, and look for "cannot pass mail on" in its log.
      - eval_time: 40m
        alertname: FilterdNextHopFailing
        exp_alerts: []

  - name: learning stalled
    interval: 1m
    input_series:
      - series: 'filterd_learning_lag_seconds{job="filterd", instance="a"}'
        values: 0+60x20
      - series: 'filterd_learning_lag_seconds{job="filterd", instance="b"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 12m
        alertname: FilterdLearningStalled
        exp_alerts: []
      - eval_time: 20m
        alertname: FilterdLearningStalled
        exp_alerts:
          - exp_labels: {job: filterd, instance: a, severity: warning}
            exp_annotations:
              summary: a is 20m 0s behind in learning
              action: Look for "learning has stopped" in its log.

  - name: a store that is away, one that takes no writes, and one that failed once
    interval: 1m
    input_series:
      - series: 'filterd_store_up{job="filterd", instance="a"}'
        values: 0x10
      - series: 'filterd_problems_total{job="filterd", instance="a", kind="store"}'
        values: 0+9x10
      - series: 'filterd_store_up{job="filterd", instance="b"}'
        values: 1x10
      - series: 'filterd_problems_total{job="filterd", instance="b", kind="store"}'
        values: 0+9x10
      - series: 'filterd_store_up{job="filterd", instance="c"}'
        values: 1x10
      - series: 'filterd_problems_total{job="filterd", instance="c", kind="store"}'
        values: 0 1x9
    alert_rule_test:
      - eval_time: 3m
        alertname: FilterdStoreDown
        exp_alerts: []
      - eval_time: 6m
        alertname: FilterdStoreDown
        exp_alerts:
          - exp_labels: {job: filterd, instance: a, severity: warning}
            exp_annotations:
              summary: a cannot use its database
              action: Run `filterd status`. Mail still flows, and corrections wait on disk.
          - exp_labels: {job: filterd, instance: b, kind: store, severity: warning}
            exp_annotations:
              summary: b cannot use its database
              action: Run `filterd status`. Mail still flows, and corrections wait on disk.

  - name: one daemon down, and then no target at all
    interval: 1m
    input_series:
      - series: 'up{job="filterd", instance="a"}'
        values: 1 0x4 stale
      - series: 'up{job="filterd", instance="b"}'
        values: 1 0 1x3 stale
    alert_rule_test:
      - eval_time: 2m
        alertname: FilterdDown
        exp_alerts: []
      - eval_time: 4m
        alertname: FilterdDown
        exp_alerts:
          - exp_labels: {job: filterd, instance: a, severity: critical}
            exp_annotations:
              summary: a does not answer
              action: Run `systemctl status filterd`. Mail waits in the mail server meanwhile.
      - eval_time: 10m
        alertname: FilterdDown
        exp_alerts:
          - exp_labels: {job: filterd, severity: critical}
            exp_annotations:
              summary: filterd does not answer
              action: Run `systemctl status filterd`. Mail waits in the mail server meanwhile.
