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

    # The import table. A rule denies the whole module, then allows what its
    # package builds on; the longest matching prefix decides, and $ ends a path.
    # Tests may import anything.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files:
            - "${config-path}/internal/**"
            - "!${config-path}/internal/dispatch/**"
            - "!${config-path}/internal/cli/**"
            - "!${config-path}/internal/config/**"
            - "!${config-path}/internal/faults/**"
            - "!${config-path}/internal/storetest/**"
            - "!${config-path}/internal/service/**"
            - "!$test"
          allow:
            - &errcode github.com/parsec/parsec/internal/errcode
          deny:
            - pkg: &module github.com/parsec/parsec
              desc: a leaf imports nothing from this module but the error codes
        sink:
          list-mode: lax
          files: ["${config-path}/sink/**", "!$test"]
          allow:
            - &leaves github.com/parsec/parsec/internal/
            - &sink github.com/parsec/parsec/sink$
          deny:
            - pkg: *module
              desc: sinks build on sink and leaves only
        retrier:
          list-mode: lax
          files: ["${config-path}/retrier/**", "!$test"]
          allow: [*leaves, *sink]
          deny:
            - pkg: *module
              desc: retrier builds on sink only and knows no DLQ
        dlq-stores-and-their-users:
          list-mode: lax
          files:
            - "${config-path}/dlq/**"
            - "${config-path}/consumer/**"
            - "${config-path}/internal/dispatch/**"
            - "!$test"
          allow:
            - *leaves
            - *sink
            - &retrier github.com/parsec/parsec/retrier$
            - &dlq github.com/parsec/parsec/dlq$
          deny:
            - pkg: *module
              desc: this package builds on sink, retrier, dlq and leaves only
        conformance:
          list-mode: strict
          files: ["${config-path}/conformance/**", "!$test"]
          allow: [$gostd, *leaves, *sink, *retrier, *dlq]
        root-service-and-admin:
          list-mode: lax
          files:
            - "${config-path}/*.go"
            - "${config-path}/internal/service/**"
            - "${config-path}/admin/**"
            - "!$test"
          allow:
            - *leaves
            - *sink
            - *retrier
            - &dlq-packages github.com/parsec/parsec/dlq
            - &root github.com/parsec/parsec$
            - &proto github.com/parsec/parsec/proto
            - &admin github.com/parsec/parsec/admin
          deny:
            - pkg: *module
              desc: the root wires stores and dispatch; service and admin build on the root
        library-avoids-the-binary:
          list-mode: lax
          files:
            - "${config-path}/*.go"
            - "${config-path}/admin/**"
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/conformance/**"
            - "${config-path}/consumer/**"
            - "${config-path}/internal/dispatch/**"
            - "${config-path}/internal/service/**"
            - "!$test"
          deny:
            - pkg: &cli github.com/parsec/parsec/internal/cli
            - pkg: &config github.com/parsec/parsec/internal/config
            - pkg: &faults github.com/parsec/parsec/internal/faults
            - pkg: &storetest github.com/parsec/parsec/internal/storetest
            - pkg: &testserver github.com/parsec/parsec/internal/testserver
            - pkg: github.com/testcontainers
        not-leaves:
          list-mode: lax
          files:
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/conformance/**"
            - "${config-path}/consumer/**"
            - "!$test"
          deny:
            - pkg: &dispatch github.com/parsec/parsec/internal/dispatch
            - pkg: &service github.com/parsec/parsec/internal/service
        # Each driver stays with its own store, and out of everything beneath.
        redis-driver:
          list-mode: lax
          files:
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/conformance/**"
            - "${config-path}/internal/**"
            - "!${config-path}/internal/cli/**"
            - "!${config-path}/internal/config/**"
            - "!${config-path}/internal/faults/**"
            - "!${config-path}/internal/testserver/**"
            - "!${config-path}/dlq/redisdlq/**"
            - "!${config-path}/internal/redisurl/**"
            - "!$test"
          deny:
            - pkg: github.com/redis/go-redis
            - pkg: &redisurl github.com/parsec/parsec/internal/redisurl
        postgres-driver:
          list-mode: lax
          files:
            - "${config-path}/sink/**"
            - "${config-path}/retrier/**"
            - "${config-path}/dlq/**"
            - "${config-path}/conformance/**"
            - "${config-path}/internal/**"
            - "!${config-path}/internal/cli/**"
            - "!${config-path}/internal/config/**"
            - "!${config-path}/internal/faults/**"
            - "!${config-path}/internal/testserver/**"
            - "${config-path}/consumer/**"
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
            - "${config-path}/conformance/**"
            - "${config-path}/internal/**"
            - "!${config-path}/internal/cli/**"
            - "!${config-path}/internal/config/**"
            - "!${config-path}/internal/faults/**"
            - "!${config-path}/internal/testserver/**"
            - "${config-path}/consumer/**"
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
