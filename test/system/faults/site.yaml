# The servers of a site. Each workload has a sink of its own. Leases and waits
# are short, so that a fault is over in seconds.
dlq: "${STORE}"
lease: {{.Lease}}
store_timeout: {{.StoreTimeout}}
log_level: warn
{{- if not .Released}}
history: {for: 10s}
{{- end}}
retry: {max_attempts: 3, base_backoff: 10ms, max_backoff: 50ms}
sinks:
  publish: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  enqueue: {type: webhook, url: "{{.Receiver}}/${SENDER}", breaker: {failures: 50, probe_after: 200ms}, auto_replay: {every: 1s, rate: 0}}
  stream: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  copy: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  list: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
{{- if not .Released}}
  ordered: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  transact: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  unique: {type: webhook, url: "{{.Receiver}}/${SENDER}", unique_for: {{.UniqueFor}}}
  timed: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  cancel: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  erase: {type: webhook, url: "{{.Receiver}}/${SENDER}"}
  # These park nothing. A sink that may have many endpoints tells its tenants' troubles apart.
  tenants: {type: webhook, url: "{{.Receiver}}/${SENDER}", outbox_retry: &endless {max_attempts: 10000, max_backoff: 500ms}, allowed_hosts: [127.0.0.1], breaker: {probe_after: 1s}}
  rated: {type: webhook, url: "{{.Receiver}}/${SENDER}", outbox_retry: *endless, rate: 20}
  metered: {type: webhook, url: "{{.Receiver}}/${SENDER}", outbox_retry: *endless, tenant_rate: 5}
  narrow: {type: webhook, url: "{{.Receiver}}/${SENDER}", outbox_retry: *endless, concurrency: 2}
{{- end}}
consumers:
{{- define "shared"}}redis: "${SOURCES}", max_attempts: 3, concurrency: 8, batch_size: 32, min_idle: {{.Lease}}
{{- end}}
  - {sink: stream, stream: stream, group: relay, start: beginning, {{template "shared" .}}}
  - {sink: list, list: list, {{template "shared" .}}}
  # What this one gives up on goes to a second stream, and from there to the DLQ.
  - {sink: copy, stream: copy, group: relay, start: beginning, mode: copy, dead_letter: copy.dead, {{template "shared" .}}}
  - {sink: copy, stream: copy.dead, group: relay, start: beginning, mode: copy, {{template "shared" .}}}
