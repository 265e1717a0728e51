version: "2"

run:
  allow-serial-runners: true

linters:
  default: none
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errcheck
    - errorlint
    - gocheckcompilerdirectives
    - govet
    - ineffassign
    - misspell
    - nolintlint
    - reassign
    - staticcheck
    - unconvert
    - unused
    - wastedassign

  exclusions:
    presets:
      - std-error-handling # unchecked Close, Flush and printing

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true

    # Imports run one way; docs/architecture.md has the table. A rule denies the
    # whole module, then allows what its folder builds on. The longest matching
    # prefix decides, and $ ends a path. Tests may import anything.
    depguard:
      rules:
        sink:
          list-mode: lax
          files: ["${config-path}/sink/**", "!$test"]
          allow:
            - &internal github.com/parsec/parsec/internal/
            - &sink github.com/parsec/parsec/sink$
            - github.com/parsec/parsec/sink/internal/
          deny:
            - pkg: &module github.com/parsec/parsec
              desc: a sink builds on sink and the leaves of internal
        retrier:
          list-mode: lax
          files: ["${config-path}/retrier/**", "!$test"]
          allow: [*internal, *sink]
          deny:
            - pkg: *module
              desc: retrier builds on sink, and knows no DLQ
        dlq:
          list-mode: lax
          files: ["${config-path}/dlq/*.go", "!$test"]
          allow:
            - *internal
            - *sink
            - &retrier github.com/parsec/parsec/retrier$
          deny:
            - pkg: *module
              desc: dlq builds on sink and retrier, and knows no outbox
        contracts-and-their-users:
          list-mode: lax
          files:
            - "${config-path}/outbox/**"
            - "${config-path}/conformance/**"
            - "${config-path}/consumer/**"
            - "${config-path}/internal/**"
            - "!${config-path}/internal/service/**"
            - "!${config-path}/internal/rpc/**"
            - "!$test"
          allow:
            - *internal
            - *sink
            - *retrier
            - &dlq github.com/parsec/parsec/dlq$
            - &outbox github.com/parsec/parsec/outbox$
          deny:
            - pkg: *module
              desc: this folder builds on sink, retrier and the two contracts, and knows no store
        stores:
          list-mode: lax
          files: ["${config-path}/dlq/*dlq/**", "!$test"]
          allow: [*internal, *sink, *retrier, *outbox, &stores github.com/parsec/parsec/dlq]
          deny:
            - pkg: *module
              desc: a store builds on the two contracts
        wiring-service-and-admin:
          list-mode: lax
          files:
            - "${config-path}/*.go"
            - "${config-path}/internal/service/**"
            - "${config-path}/internal/rpc/**"
            - "${config-path}/admin/**"
            - "!$test"
          allow:
            - *internal
            - *sink
            - *retrier
            - *outbox
            - *stores
            - github.com/parsec/parsec$
            - github.com/parsec/parsec/proto
            - github.com/parsec/parsec/admin
          deny:
            - pkg: *module
              desc: the library imports nothing of the binary or the tests
        # The upper parts of internal are for the wiring and what stands on it.
        beneath-the-wiring:
          list-mode: lax
          files:
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/outbox/**"
            - "${config-path}/conformance/**"
            - "${config-path}/consumer/**"
            - "!$test"
          deny:
            - pkg: github.com/parsec/parsec/internal/delivery
            - pkg: github.com/parsec/parsec/internal/service
            - pkg: github.com/parsec/parsec/internal/rpc
        # Each driver stays with its own store, so a program builds only those it uses.
        redis-driver:
          list-mode: lax
          files:
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/outbox/**"
            - "${config-path}/conformance/**"
            - "${config-path}/internal/**"
            - "!${config-path}/dlq/redisdlq/**"
            - "!${config-path}/internal/redis*/**"
            - "!$test"
          deny:
            - pkg: github.com/redis/go-redis
            - pkg: github.com/parsec/parsec/internal/redis
        postgres-driver:
          list-mode: lax
          files:
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/outbox/**"
            - "${config-path}/conformance/**"
            - "${config-path}/consumer/**"
            - "${config-path}/internal/**"
            - "!${config-path}/dlq/pgdlq/**"
            - "!$test"
          deny:
            - pkg: github.com/jackc/pgx
              desc: only pgdlq talks to Postgres
        bolt-driver:
          list-mode: lax
          files:
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/outbox/**"
            - "${config-path}/conformance/**"
            - "${config-path}/consumer/**"
            - "${config-path}/internal/**"
            - "!${config-path}/dlq/boltdlq/**"
            - "!$test"
          deny:
            - pkg: go.etcd.io/bbolt
              desc: only boltdlq opens bolt files

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
