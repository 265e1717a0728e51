# shellcheck shell=bash
# Sourced by every script here: strict mode, the checkout's root as the working
# directory, and the functions they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() { printf '\n==> %s\n' "$*"; }

fail() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

docker_runs() { docker info >/dev/null 2>&1; }

apt_get() {
	local sudo=()
	[ "$(id -u)" = 0 ] || sudo=(sudo)
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300 "$@"
}

apt_update() {
	# One unreachable third-party source must not stop an install from the others.
	apt_get update || echo "apt-get update failed; using the package lists at hand" >&2
}

apt_install() {
	apt_update
	apt_get install -y --no-install-recommends "$@"
}
