# Prometheus alert rules for Parsec. docs/metrics.md describes each metric.
# They assume that the scrape job is named parsec. Fit the thresholds to your traffic.
groups:
  - name: parsec
    rules:
      - alert: ParsecDown
        expr: up{job="parsec"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: ParsecStoreDown
        expr: parsec_store_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store, so it cannot park or enqueue."

      - alert: ParsecRefusingMessages
        expr: increase(parsec_dlq_overflow_total[5m]) > 0 or increase(parsec_outbox_overflow_total[5m]) > 0
        labels: {severity: page}
        annotations:
          summary: "Messages for {{ $labels.sink }} could not be stored, and were handed back to their senders."

      - alert: ParsecQueueNearlyFull
        expr: parsec_dlq_depth / ignoring (sink) group_left () (parsec_dlq_capacity > 0) >= 0.8
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The queue of {{ $labels.sink }} is {{ $value | humanizePercentage }} full."

      - alert: ParsecTrimming
        expr: increase(parsec_dlq_trimmed_total[10m]) > 0
        labels: {severity: page}
        annotations:
          summary: "max_len is deleting dead letters of {{ $labels.sink }}."

      - alert: ParsecSinkFailing
        expr: >-
          sum by (sink) (rate(parsec_attempts_total{outcome="failed"}[5m]))
          / sum by (sink) (rate(parsec_attempts_total[5m])) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Most attempts on {{ $labels.sink }} fail. Run: parsec dlq causes {{ $labels.sink }}"

      - alert: ParsecBreakerOpen
        expr: parsec_breaker_state{state="closed"} == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "A breaker of {{ $labels.sink }} has not closed for ten minutes."

      - alert: ParsecDeadLettersWaiting
        expr: max by (sink) (parsec_dlq_oldest_age_seconds) > 24 * 3600
        labels: {severity: ticket}
        annotations:
          summary: "A dead letter of {{ $labels.sink }} has waited {{ $value | humanizeDuration }}."

      - alert: ParsecOutboxStalled
        expr: max by (sink) (parsec_outbox_oldest_age_seconds) > 15 * 60
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A message for {{ $labels.sink }} has been in the outbox for {{ $value | humanizeDuration }}."

      - alert: ParsecReporterUnhealthy
        expr: parsec_reporter_healthy == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.reporter }} is unhealthy. Status gives its last error."
