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

      - alert: ParsecNewDeadLetters
        expr: sum by (sink) (increase(parsec_dlq_parked_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Messages of {{ $labels.sink }} have just been parked. Run: parsec dlq causes {{ $labels.sink }}"

      # The age of the oldest message would not do: one may be scheduled, or wait days for one tenant.
      - alert: ParsecOutboxStalled
        expr: >-
          max by (sink) (parsec_outbox_depth) > 0
          and sum by (sink) (increase(parsec_outbox_enqueued_total[15m])) > 0
          unless sum by (sink) (increase(parsec_attempts_total{outcome="delivered"}[15m])) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Messages for {{ $labels.sink }} keep arriving, and none has been delivered for 15 minutes."

      # The median, so that the backlog of one small tenant that recovers does not set it off.
      - alert: ParsecDeliveryDelayed
        expr: histogram_quantile(0.5, sum by (sink, le) (rate(parsec_delivery_delay_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Half the messages of {{ $labels.sink }} take over {{ $value | humanizeDuration }} to arrive."

      # With thousands of tenants some are always down or throttled: raise these two thresholds.
      - alert: ParsecTenantsDown
        expr: max by (sink) (parsec_tenants{state="down"}) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} tenants of {{ $labels.sink }} are down. Run: parsec tenants {{ $labels.sink }}"

      # A tenant is throttled only until its wait ends, so this looks back some minutes.
      - alert: ParsecTenantsThrottled
        expr: max by (sink) (max_over_time(parsec_tenants{state="throttled"}[10m])) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} tenants of {{ $labels.sink }} keep throttling. Run: parsec tenants {{ $labels.sink }}"

      - alert: ParsecKeysHeld
        expr: max by (sink) (parsec_outbox_held_keys) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} order keys of {{ $labels.sink }} wait until their dead letters are replayed or discarded."

      - alert: ParsecLeftPaused
        expr: max by (sink) (parsec_outbox_paused) > 0
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.sink }} has been paused for four hours. Run: parsec resume {{ $labels.sink }}"

      - alert: ParsecConsumerDeadLetters
        expr: max by (reporter) (parsec_reporter_value{name="dead_letters"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The dead-letter key of {{ $labels.reporter }} holds {{ $value }} entries. parsec requeue returns them."

      - alert: ParsecReporterUnhealthy
        expr: parsec_reporter_healthy == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.reporter }} is unhealthy. Status gives its last error."
