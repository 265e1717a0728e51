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
consumers:
{{- define "shared"}}redis: "${SOURCES}", max_attempts: 3, concurrency: 8, min_idle: {{.Lease}}
{{- end}}
  - {sink: stream, stream: stream, group: relay, start: beginning, {{template "shared" .}}}
  - {sink: list, list: list, {{template "shared" .}}}
  # What this one gives up on goes to a second stream, and from there to the DLQ.
  - {sink: copy, stream: copy, group: relay, start: beginning, mode: copy, dead_letter: copy.dead, {{template "shared" .}}}
  - {sink: copy, stream: copy.dead, group: relay, start: beginning, mode: copy, {{template "shared" .}}}
