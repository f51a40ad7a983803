# Each host reports the same site-wide error rates, so those are taken with max, never summed.
groups:
  - name: filterd
    rules:
      - alert: FilterdFalsePositivesOverBudget
        # The budget is the config's false_positive_budget, or 0.1% where that is not set.
        # One or two reports prove little, however small the site.
        expr: |
          max without (instance) (filterd_false_positive_ratio)
            > (
              min without (instance) (filterd_false_positive_budget)
              or max without (instance) (filterd_false_positive_ratio) * 0 + 0.001
            )
          and max without (instance) (filterd_false_positives) >= 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Users have rescued {{ $value | humanizePercentage }} of their good mail
          action: Run `filterd explain` on a rescued message, and `filterd model list`.

      - alert: FilterdModelNotReady
        expr: filterd_model_ready == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} flags no spam, as its model is not ready"
          action: Run `filterd status`. A new site needs `filterd train`.

      - alert: FilterdUnscoredMail
        expr: increase(filterd_exempt_messages_total{reason="unscored"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has passed mail unscored"
          action: Look for "scoring failed" in its log.

      - alert: FilterdNextHopFailing
        # The range spans the gaps between a mail server's retries; `for` outlasts one failure.
        expr: increase(filterd_problems_total{kind="relay"}[10m]) > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot pass mail on, so mail is waiting"
          action: Run `filterd check`, and look for "cannot pass mail on" in its log.

      - alert: FilterdLearningStalled
        expr: filterd_learning_lag_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind in learning"
          action: Look for "learning has stopped" in its log.

      - alert: FilterdStoreDown
        # A locked or full database can still be read, so failed writes count too.
        expr: |
          filterd_store_up == 0
          or ignoring (kind) increase(filterd_problems_total{kind="store"}[4m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use its database"
          action: Run `filterd status`. Mail still flows, and corrections wait on disk.

      - alert: FilterdDown
        expr: up{job="filterd"} == 0 or absent(up{job="filterd"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.instance "filterd" }} does not answer'
          action: Run `systemctl status filterd`. Mail waits in the mail server meanwhile.
