# Sample Prometheus alerts, for a scrape job named moonq. Name this file under rule_files, and fit the limits to your work.
#
# Every process that shares a store reports the same queues, so those rules take the largest. With several stores, add a
# label that tells them apart to each "by".
groups:
  - name: moonq
    rules:
      - alert: MoonqDown
        expr: up{job="moonq"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: MoonqStoreAway
        expr: moonq_store_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot use its store. Its log says why."

      - alert: MoonqStoreRefuses
        expr: increase(moonq_store_errors_total[5m]) > 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "The store keeps failing requests of {{ $labels.instance }}. Its disk may be full."

      - alert: MoonqJobsWaitTooLong
        expr: max by (queue) (moonq_oldest_ready_age_seconds) > 300 unless max by (queue) (moonq_queue_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "A job in {{ $labels.queue }} has been ready for {{ $value | humanizeDuration }}."

      - alert: MoonqQueueLeftPaused
        expr: max by (queue) (moonq_queue_paused) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.queue }} has been paused for an hour."

      - alert: MoonqTaskFailsOften
        expr: >-
          sum by (task) (rate(moonq_outcomes_total{kind!~"done|snoozed|returned|cancelled"}[10m]))
          / sum by (task) (rate(moonq_outcomes_total[10m])) > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts at {{ $labels.task }} fail."

      - alert: MoonqTaskIsSlow
        expr: histogram_quantile(0.95, sum by (task, le) (rate(moonq_run_seconds_bucket[10m]))) > 300
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "One attempt in twenty at {{ $labels.task }} takes over {{ $value | humanizeDuration }}."

      - alert: MoonqScriptsRunAway
        expr: increase(moonq_forced_stops_total[15m]) > 5
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} keeps stopping scripts by force."

      - alert: MoonqAllWorkersStuck
        expr: moonq_workers == 0 and moonq_stuck_workers > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} runs no jobs, because every worker is stuck in C code. Restart it."

      - alert: MoonqWorkerStuck
        expr: moonq_stuck_workers > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} has a thread stuck in C code, which only a restart may free."
