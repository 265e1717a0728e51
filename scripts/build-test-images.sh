#!/usr/bin/env bash
# Builds the images parsec-test-redis, parsec-test-postgres and parsec-test-go
# from this machine's Debian mirror and Go toolchain, with no pull. Needs root.
source "$(dirname "$0")/lib.sh"

packages=ca-certificates,redis-server,postgresql
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

# The label tells whether an earlier run's base can be used again.
if [ "$(docker image inspect -f '{{.Config.Labels.packages}}' parsec-test-base 2>/dev/null)" != $packages ]; then
	apt_install debootstrap
	suite=$(source /etc/os-release && echo "$VERSION_CODENAME")
	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --format '$(REPO_URI)' "Origin: Debian" "Codename: $suite" | sed -n 1p)
	[ -n "$mirror" ] || fail "apt lists no Debian mirror for $suite"
	bootstrap() {
		rm -rf --one-file-system "$work/root"
		debootstrap --variant=minbase --include=$packages "$suite" "$work/root" "$mirror" >"$work/log" 2>&1
	}
	# A second try outlasts a dropped download.
	bootstrap || bootstrap || fail "debootstrap: $(tail "$work/log")"
	tar -C "$work/root" --one-file-system --exclude='*.deb' -c . |
		docker import --change "LABEL packages=$packages" - parsec-test-base
fi

cp -r scripts/testimages "$work/context"
tar -C "$(go env GOROOT)" --dereference -cf "$work/context/go.tar" VERSION go.env bin lib pkg src
for image in redis postgres go; do
	docker build --quiet --network none --target $image --tag parsec-test-$image "$work/context"
done
