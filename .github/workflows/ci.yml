name: ci

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # vulnerabilities are found between commits too

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target:
          - test
          - lint
          - vulncheck
          # On the official images: redis:8, valkey/valkey:8 and postgres:17.
          - test-containers SERVERS=redis
          - test-containers SERVERS=valkey
          - test-containers SERVERS=postgres
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - run: make ${{ matrix.target }}
