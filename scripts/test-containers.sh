#!/usr/bin/env bash
# Usage: test-containers.sh redis|valkey|postgres... Runs both store contracts
# and the consumer's rules on each server, through testcontainers. REDIS_IMAGE,
# VALKEY_IMAGE and POSTGRES_IMAGE replace the official images.
source "$(dirname "$0")/lib.sh"

export PARSEC_TEST_SERVERS=container
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# Usage: run SERVER PACKAGE TEST... Every test must pass, each on a container
# whose server gave SERVER as its name and major version.
run() {
	local server=$1 package=$2 test reached
	shift 2
	go test -count 1 -timeout 10m -v -run "^($(IFS='|' && echo "$*"))\$" "$package" >"$log" 2>&1 ||
		fail "$package on $server: $(grep -vE '^(=== | *--- PASS)' "$log")"
	for test; do
		grep -- "^--- PASS: $test " "$log" || fail "$package has no $test"
	done
	reached=$(sed -n 's/^testserver: reached //p' "$log")
	[ "$(grep -c "^$server\." <<<"$reached")" = $# ] || fail "$package: wanted $# containers of $server, and reached: ${reached:-none}"
	echo "    $package, on $(sort -u <<<"$reached")"
}

on_redis() {
	run "$1" ./dlq/redisdlq TestConformance TestACLInTheManual
	run "$1" ./consumer TestRules
}

[ $# -gt 0 ] || fail "name a server: redis, valkey or postgres"
for name; do
	case $name in
	redis) PARSEC_TEST_REDIS_IMAGE=${REDIS_IMAGE:-redis:8} on_redis "Redis 8" ;;
	valkey) PARSEC_TEST_REDIS_IMAGE=${VALKEY_IMAGE:-valkey/valkey:8} on_redis "Valkey 8" ;;
	postgres) PARSEC_TEST_POSTGRES_IMAGE=${POSTGRES_IMAGE:-postgres:17} run "Postgres 17" ./dlq/pgdlq TestConformance TestOutboxConformance ;;
	*) fail "$name is not redis, valkey or postgres" ;;
	esac
done
