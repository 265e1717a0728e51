#!/usr/bin/env bash
# Usage: dist.sh DIRECTORY VERSION OS/ARCH...
# Builds a static binary for each target, a Debian package for each Linux one,
# and SHA256SUMS.
source "$(dirname "$0")/lib.sh"

out=$1 version=$2 targets=("${@:3}")
[[ $version =~ ^v?[0-9][0-9A-Za-z.+-]*$ ]] || fail "version \"$version\" should look like v1.2.3"
[[ ${targets[*]} != *linux/* ]] || have dpkg-deb || fail "Debian packages need dpkg-deb: install dpkg"
version=${version#v}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022

build() {
	CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=v$version" -o "$1" ./cmd/parsec
}

# put MODE SOURCE PATH_IN_PACKAGE
put() {
	mkdir -p "$(dirname "$stage/root/$3")"
	install -m "$1" "$2" "$stage/root/$3"
}

# completion SHELL PATH_IN_PACKAGE
completion() {
	[ -x "$stage/parsec" ] || build "$stage/parsec"
	"$stage/parsec" completion "$1" >"$stage/completion"
	put 644 "$stage/completion" "$2"
}

# package BINARY ARCH
package() {
	# To dpkg, ~ sorts before a release and + after it.
	local deb_version script
	deb_version=$(sed -E 's/-(alpha|beta|rc)/~\1/; s/-/+/g' <<<"$version")
	rm -rf "$stage/root"
	put 755 "$1" usr/bin/parsec
	put 644 packaging/parsec.yaml etc/parsec/parsec.yaml
	put 600 packaging/debian/parsec.env etc/parsec/parsec.env
	put 644 packaging/debian/parsec.service lib/systemd/system/parsec.service
	put 644 LICENSE usr/share/doc/parsec/copyright
	completion bash usr/share/bash-completion/completions/parsec
	completion zsh usr/share/zsh/vendor-completions/_parsec
	completion fish usr/share/fish/vendor_completions.d/parsec.fish
	put 644 packaging/debian/conffiles DEBIAN/conffiles
	for script in postinst prerm postrm; do
		put 755 "packaging/debian/$script" "DEBIAN/$script"
	done
	sed "s/@VERSION@/$deb_version/; s/@ARCH@/$2/; s/@SIZE@/$(du -sk "$stage/root" | cut -f1)/" \
		packaging/debian/control >"$stage/root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$stage/root" "$out/parsec_${deb_version}_$2.deb"
}

mkdir -p "$out"
rm -f "$out"/parsec_* "$out/SHA256SUMS"
for target in "${targets[@]}"; do
	os=${target%/*} arch=${target#*/}
	binary=$out/parsec_${version}_${os}_$arch$(GOOS=$os go env GOEXE)
	step "$binary"
	GOOS=$os GOARCH=$arch build "$binary"
	if [ "$os" = linux ]; then
		package "$binary" "$arch"
	fi
done
cd "$out"
shasum -a 256 parsec_* >SHA256SUMS
