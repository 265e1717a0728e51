# shellcheck shell=bash
# Sourced by check-install.sh: Parsec's main job, run on an installed copy.

# await WHAT COMMAND...: repeats the command until it succeeds, for two minutes at most.
await() {
	local deadline=$((SECONDS + 120))
	until "${@:2}" >/dev/null 2>&1; do
		((SECONDS < deadline)) || fail "timed out waiting for $1"
		sleep 0.1
	done
}

# expect JQ_CONDITION COMMAND...: the command succeeds and its payload meets the condition.
expect() {
	local result
	result=$("${@:2}") || fail "${*:2} failed: $result"
	[ "$(jq ".payload | $1" <<<"$result")" = true ] || fail "${*:2}: expected $1, got $result"
}

# start_server leaves the server's process id in $server.
start_server() {
	: >server.log
	serve --listen 127.0.0.1:0 --webhook "orders=$(cat url)" >>server.log 2>&1 &
	server=$!
	await "the server to listen" grep -qi listening server.log
}

# main_job parks a message while its receiver is down, kills the server, and
# replays the message after a restart. It works in the current directory, with
# the receiver built into its parent, and calls three functions of the caller's:
#
#	serve ARGS...  execs the server
#	crash          kills it with SIGKILL
#	cli ARGS...    runs a parsec command on the same data directory
main_job() {
	local body='{"order": 88, "total": "12,50 €"}' id
	../receiver >received &
	await "the receiver" test -s url

	start_server
	expect '.outcome == "dead_lettered" and .attempts == 5' cli publish orders --id order-88 --body "$body"
	crash
	wait "$server" 2>/dev/null || true
	start_server
	expect '.items | length == 1' cli dlq list orders
	id=$(cli dlq list orders | jq -r '.payload.items[0].id')

	touch up
	expect '.outcome == "delivered"' cli dlq replay "$id"
	[ "$(cat received)" = "order-88 $body" ] || fail "the receiver got: $(cat received)"
	expect '.count == 0' cli dlq count orders
	expect '.dlq_backend == "bolt"' cli --json
	kill -TERM "$server"
	wait "$server" || fail "the server exited with status $? on SIGTERM"
}
