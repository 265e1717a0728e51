#!/usr/bin/env bash
# Builds the images parsec-test-redis, -valkey, -postgres and -go from this
# machine's Debian mirror and Go toolchain, with no pull. Needs root.
source "$(dirname "$0")/lib.sh"

# Debian 13 has Redis 8, Valkey 8 and Postgres 17, whichever release runs this.
suite=trixie
packages=ca-certificates,redis-server,valkey-server,postgresql
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

# The label tells whether an earlier run's base can be used again.
if [ "$(docker image inspect -f '{{.Config.Labels.packages}}' parsec-test-base 2>/dev/null)" != $suite:$packages ]; then
	apt_install debootstrap debian-archive-keyring
	host=$(source /etc/os-release && echo "$VERSION_CODENAME")
	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --format '$(REPO_URI)' "Origin: Debian" "Codename: $host" | sed -n 1p)
	[ -n "$mirror" ] || fail "apt lists no Debian mirror for $host"
	bootstrap() {
		rm -rf --one-file-system "$work/root"
		debootstrap --variant=minbase --include=$packages "$suite" "$work/root" "$mirror" >"$work/log" 2>&1
	}
	# A second try outlasts a dropped download.
	bootstrap || bootstrap || fail "debootstrap: $(tail "$work/log")"
	tar -C "$work/root" --one-file-system --exclude='*.deb' -c . |
		docker import --change "LABEL packages=$suite:$packages" - parsec-test-base
fi

cp -r scripts/testimages "$work/context"
tar -C "$(go env GOROOT)" --dereference -cf "$work/context/go.tar" VERSION go.env bin lib pkg src
for image in redis valkey postgres go; do
	docker build --quiet --network none --target $image --tag parsec-test-$image "$work/context"
done
