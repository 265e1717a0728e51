# test/README.md describes each target.

VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || \
	echo "v0.0.0-$$(git rev-list --count HEAD 2>/dev/null || echo 0)-g$$(git rev-parse --short HEAD 2>/dev/null || echo 0)")
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
FUZZTIME ?= 30s
SERVERS ?= redis valkey postgres

# The modules that hold code; the others only pin a tool.
MODULES := . test/system $(dir $(wildcard bench/go.mod tools/generate/go.mod))

.PHONY: build test test-containers servers lint tidy generate vulncheck fuzz bench faults faults-short soak dist clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/parsec

servers:
	@scripts/install-test-servers.sh

# "work" is both modules of test/system/go.work, so one run schedules all their packages.
test: servers
	CGO_ENABLED=1 go -C test/system test -race -timeout 10m work

test-containers:
	scripts/test-containers.sh $(SERVERS)

lint: bin/golangci-lint bin/actionlint
	for module in $(MODULES); do (cd $$module && "$(CURDIR)/bin/golangci-lint" run ./...) || exit; done
	bin/actionlint -shellcheck= -pyflakes= .github/workflows/*.yml

tidy:
	for module in $(MODULES) $(dir $(wildcard tools/*lint/go.mod)); do go -C $$module mod tidy || exit; done

generate:
	go -C tools/generate run .

vulncheck:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 ./...

fuzz:
	scripts/fuzz.sh $(FUZZTIME)

bench: servers
	go -C bench run .

faults: servers
	go -C test/system run ./faults

faults-short: servers
	go -C test/system run ./faults -short

soak: servers
	go -C test/system run ./faults -soak

dist:
	scripts/dist.sh dist $(VERSION) $(TARGETS)

clean:
	rm -rf bin dist

bin/golangci-lint: tools/lint/go.mod
	go -C tools/lint build -o ../../bin/ tool

bin/actionlint: tools/actionlint/go.mod
	go -C tools/actionlint build -o ../../bin/ tool
