# Each alert has a runbook entry in docs/monitoring.md, and a case in tests/deploy/test_alerts.py.
groups:
  - name: marketrank
    rules:
      - alert: MarketrankNoWorkers
        expr: absent(up{job=~"marketrank.*"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker answers"
          runbook: docs/monitoring.md#marketranknoworkers

      - alert: MarketrankWorkerDown
        expr: up{job=~"marketrank.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          runbook: docs/monitoring.md#marketrankworkerdown

      - alert: MarketrankWorkerRestarting
        expr: changes(process_start_time_seconds{job=~"marketrank.*"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"
          runbook: docs/monitoring.md#marketrankworkerrestarting

      - alert: MarketrankWorkerUnhealthy
        expr: marketrank_healthy == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is stalled or cannot work with Kafka"
          runbook: docs/monitoring.md#marketrankworkerunhealthy

      - alert: MarketrankShardsUnscored
        expr: sum by (job) (marketrank_shards) < max by (job) (marketrank_deployment_shards)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Some shards are scored by no worker"
          runbook: docs/monitoring.md#marketrankshardsunscored

      - alert: MarketrankInputStuck
        expr: |
          max by (job) (marketrank_input_lag_records) > 0
          unless sum by (job) (rate(marketrank_events_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Input is waiting and none is being read"
          runbook: docs/monitoring.md#marketrankinputstuck

      - alert: MarketrankInputLagging
        expr: max by (job) (marketrank_input_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Input is read more than five minutes late"
          runbook: docs/monitoring.md#marketrankinputlagging

      - alert: MarketrankScoringLagging
        expr: marketrank_journal_lag_records > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} scores more slowly than events come in"
          runbook: docs/monitoring.md#marketrankscoringlagging

      - alert: MarketrankTopicStopped
        expr: max by (job) (avg_over_time(marketrank_stopped_topics[5m])) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An input topic is not being read"
          runbook: docs/monitoring.md#marketranktopicstopped

      - alert: MarketrankEventsRefused
        expr: |
          sum by (job, topic) (rate(marketrank_events_total{outcome="refused"}[5m]))
          / sum by (job, topic) (rate(marketrank_events_total{outcome=~"accepted|refused"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of {{ $labels.topic }} are refused"
          runbook: docs/monitoring.md#marketrankeventsrefused

      - alert: MarketrankEventsOutsideWindow
        expr: |
          sum by (job, topic) (increase(marketrank_outside_window_events_total[1h])) >= 10
          and sum by (job, topic) (increase(marketrank_outside_window_events_total[1h]))
          > 0.01 * sum by (job, topic) (increase(marketrank_events_total{outcome="accepted"}[1h]))
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of {{ $labels.topic }} arrive outside their window, and are not scored"
          runbook: docs/monitoring.md#marketrankeventsoutsidewindow

      - alert: MarketrankSettingsDiffer
        expr: max by (job) (marketrank_differing_settings) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Workers have different settings, so some scopes get another model"
          runbook: docs/monitoring.md#marketranksettingsdiffer

      - alert: MarketrankFailuresRepeating
        expr: increase(marketrank_failures_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.part }} keeps failing on {{ $labels.instance }}"
          runbook: docs/monitoring.md#marketrankfailuresrepeating

      - alert: MarketrankScopeFailed
        expr: marketrank_failed_scopes > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A scope on {{ $labels.instance }} cannot be scored or retrained"
          runbook: docs/monitoring.md#marketrankscopefailed

      - alert: MarketrankPassOverdue
        expr: marketrank_model_age_seconds{task="pass"} > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Exact {{ $labels.domain }} scores are overdue on {{ $labels.instance }}"
          runbook: docs/monitoring.md#marketrankpassoverdue

      - alert: MarketrankRetrainingOverdue
        expr: marketrank_model_age_seconds{task="retraining"} > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Retraining for {{ $labels.domain }} is overdue on {{ $labels.instance }}"
          runbook: docs/monitoring.md#marketrankretrainingoverdue

      - alert: MarketrankNoRoomToErase
        expr: marketrank_state_free_bytes < marketrank_state_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room to write its state anew"
          runbook: docs/monitoring.md#marketranknoroomtoerase

      - alert: MarketrankDiskAlmostFull
        expr: marketrank_state_free_bytes < 512 * 1024 * 1024
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has under 512 MiB of disk left"
          runbook: docs/monitoring.md#marketrankdiskalmostfull

      # Under a steady flow of erasures a scrub is always owed, which is well as long as scrubs succeed.
      - alert: MarketrankErasureOverdue
        expr: |
          marketrank_scrub_owed == 1
          unless on (job, instance) (
            increase(marketrank_upkeep_seconds_count{task="scrub"}[3h]) > 0
            unless on (job, instance) increase(marketrank_failures_total{part="scrub"}[3h]) > 0
          )
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "Erased data may be left on the disk of {{ $labels.instance }}"
          runbook: docs/monitoring.md#marketrankerasureoverdue

      # An erasure is stored for good, so a misspelled scope never matches. Only a rise fires, or the alert would never end.
      - alert: MarketrankErasureUnmatched
        expr: |
          sum by (job) (marketrank_unmatched_erasure_scopes) > 0
          unless sum by (job) (marketrank_unmatched_erasure_scopes)
          <= sum by (job) (max_over_time(marketrank_unmatched_erasure_scopes[1h] offset 6h))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An erasure names a scope that has no events, so it has erased nothing"
          runbook: docs/monitoring.md#marketrankerasureunmatched

      - alert: MarketrankHitsUnconverged
        expr: marketrank_hits_unconverged_categories > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Ad scores on {{ $labels.instance }} do not converge"
          runbook: docs/monitoring.md#marketrankhitsunconverged

      - alert: MarketrankRankingAtChance
        expr: marketrank_ranking_accuracy_ratio <= 0.5
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The hire model on {{ $labels.instance }} does no better than chance"
          runbook: docs/monitoring.md#marketrankrankingatchance
