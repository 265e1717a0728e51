#!/usr/bin/env bash
# Usage: fuzz.sh DURATION [PATTERN]. Runs every fuzz target for that long, or those
# whose names go on from "Fuzz" as the pattern does. go test takes one at a time.
source "$(dirname "$0")/lib.sh"

targets=$(git grep --untracked -oE "^func Fuzz(${2:-.})[A-Za-z0-9_]*" -- '*_test.go') || fail "found no fuzz target"
while IFS=': ' read -r file _ target; do
	step "$target in $(dirname "$file")"
	go -C "$(dirname "$file")" test -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 2s . </dev/null
done <<<"$targets"
