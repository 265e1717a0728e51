#!/usr/bin/env bash
# Installs whichever of the programs that the tests need are missing.
source "$(dirname "$0")/lib.sh"

debian=() homebrew=()

# need DEBIAN_PACKAGES HOMEBREW_PACKAGE PROGRAM...: any one program will do.
need() {
	local program
	for program in "${@:3}"; do
		have "$program" && return
	done
	read -ra packages <<<"$1"
	debian+=("${packages[@]}")
	homebrew+=("$2")
}

need "gcc libc6-dev" gcc "$(go env CC)" # for the race detector
need redis-server redis redis-server
need postgresql postgresql@15 initdb /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
	/opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb
need pgbouncer pgbouncer pgbouncer /usr/sbin/pgbouncer
need chromium google-chrome chromium chromium-browser google-chrome \
	"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"

if [ ${#debian[@]} = 0 ]; then
	exit
elif have apt-get; then
	step "Installing ${debian[*]}"
	apt_install "${debian[@]}" || fail "run this as root, then try again: apt-get install ${debian[*]}"
elif have brew; then
	step "Installing ${homebrew[*]}"
	brew install "${homebrew[@]}"
else
	fail "the tests need what Debian calls: ${debian[*]}. Install these with your system's package manager, then try again."
fi
