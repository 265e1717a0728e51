#!/usr/bin/env bash
# Usage: check-install.sh deb|git|library|image|compose...
# Installs the working tree in each of those ways, as docs/install.md tells a
# user to, and uses the result outside the checkout. deb needs root. GO_IMAGE and
# POSTGRES_IMAGE name images to use in place of the official ones.

# shellcheck disable=SC2317 # Checks and their hooks are called by name.
source "$(dirname "$0")/lib.sh"
source scripts/main-job.sh

[ $# -gt 0 ] || fail "name at least one of deb, git, library, image and compose"
checkout=$PWD module=$(go list -m) version=v0.0.1-check name="parsec-check-$$"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
unset "${!PARSEC_@}"
# The settings of a release build, so that all the checks share compiled packages.
GOFLAGS="$(go env GOFLAGS) -trimpath"
export GOFLAGS CGO_ENABLED=0

go build -o "$work/receiver" ./scripts/receiver
mkdir "$work/source"
git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -C "$work/source" -x
git -C "$work/source" init -q -b main
git -C "$work/source" add -A
git -C "$work/source" -c user.name=check -c user.email=check@localhost -c commit.gpgsign=false commit -q -m Snapshot
commit=$(git -C "$work/source" rev-parse HEAD)

use_local_git_url() {
	export GOPRIVATE=${module%/*} GIT_CONFIG_COUNT=1
	export GIT_CONFIG_KEY_0=url.file://$work/source.insteadOf GIT_CONFIG_VALUE_0=https://$module
}

crash() { kill -KILL "$server"; }

check_deb() {
	local command reload file
	if [ -e /etc/parsec ] && [ "${CI:-}" != true ]; then
		fail "this check would purge the Parsec that is installed here"
	fi
	"$checkout/scripts/dist.sh" "$PWD/dist" $version "linux/$(go env GOARCH)"
	(cd dist && shasum --check SHA256SUMS)
	undo() { dpkg --purge parsec; }
	apt_get install -y --reinstall ./dist/*.deb

	[[ $(/usr/bin/parsec --version) == *$version* ]] || fail "wrong version: $(/usr/bin/parsec --version)"
	for file in bash-completion/completions/parsec zsh/vendor-completions/_parsec fish/vendor_completions.d/parsec.fish; do
		grep -q parsec "/usr/share/$file" || fail "/usr/share/$file holds no completions"
	done
	if have systemd-analyze; then
		systemd-analyze verify --man=no /lib/systemd/system/parsec.service
	fi

	# The unit's own command and user, on a data directory that can be thrown away.
	read -ra command < <(sed -n "s|/var/lib/parsec|$PWD/data|; s/^ExecStart=//p" /lib/systemd/system/parsec.service)
	install -d -o parsec -m 700 data
	serve() { exec setpriv --reuid parsec --regid parsec --clear-groups "${command[@]}" "$@"; }
	cli() { runuser -u parsec -- /usr/bin/parsec --data-dir "$PWD/data" "$@"; }
	main_job

	read -ra reload < <(sed -n "s|/var/lib/parsec|$PWD/data|; s/^ExecReload=//p" /lib/systemd/system/parsec.service)
	start_server
	runuser -u parsec -- "${reload[@]}"
	# shellcheck disable=SC2016 # the server expands it
	echo 'token: ${ONLY_THE_COMMAND_HAS_IT}' >>/etc/parsec/parsec.yaml
	if ONLY_THE_COMMAND_HAS_IT=x runuser -u parsec -- "${reload[@]}"; then
		fail "the unit's reload passed a file that the server refused"
	fi
	kill -TERM "$server"
	wait "$server"
}

check_git() {
	use_local_git_url
	GOBIN=$PWD go install "$module/cmd/parsec@main"
	[[ $(./parsec --version) == *${commit:0:12}* ]] || fail "expected commit $commit in: $(./parsec --version)"
	export PARSEC_DATA_DIR=$PWD/data
	serve() { exec ./parsec serve "$@"; }
	cli() { ./parsec "$@"; }
	main_job
}

check_library() {
	use_local_git_url
	cp "$checkout"/scripts/testdata/newuser/* .
	cp -r "$checkout/examples/customstore" .
	go mod init example.com/shop
	go get "$module@main"
	go mod tidy
	go test -timeout 10m -v -run '^Test(ParkAndReplay|Conformance)$' ./... >test.log || fail "$(cat test.log)"
	[ "$(grep -c '^--- PASS' test.log)" = 2 ] || fail "expected two tests to pass: $(cat test.log)"
	grep '^ok' test.log
	! grep -E 'testcontainers|moby|toxiproxy|chromedp|porcupine' go.mod || fail "test tools reached a user's go.mod"
}

# build_image vendors the modules, so that the build itself needs no network.
build_image() {
	[ ! -e "$work/image" ] || return 0
	go -C "$work/source" mod vendor
	docker build --force-rm --network none --build-arg VERSION=$version ${GO_IMAGE:+--build-arg GO_IMAGE} \
		--tag parsec-check --iidfile "$work/image" "$work/source"
}

check_image() {
	build_image
	undo() { docker rm --force "$name"; docker volume rm "$name"; }
	[[ $(docker run --rm --network none parsec-check --version) == *$version* ]] || fail "the image has the wrong version"
	docker run --rm --network none parsec-check demo >demo.log 2>&1 || fail "$(cat demo.log)"

	# The host's network is how the container reaches the receiver on loopback.
	serve() { exec docker run --name "$name" --network host --volume "$name:/data" parsec-check serve "$@"; }
	cli() { docker exec "$name" parsec "$@"; }
	crash() { docker rm --force "$name"; }
	main_job

	[[ $(docker inspect -f '{{.Config.User}}' "$name") == [1-9]* ]] || fail "the image runs as root"
	docker cp "$name:/etc/ssl/certs/ca-certificates.crt" .
	grep -q 'BEGIN CERTIFICATE' ca-certificates.crt || fail "the image has no CA certificates"
}

check_compose() {
	tool=(docker compose) # not local: undo runs after this function returns
	"${tool[@]}" version >/dev/null 2>&1 || tool=(docker-compose)
	compose() { "${tool[@]}" --project-name "$name" --file "$checkout/packaging/compose/compose.yaml" "$@"; }
	build_image
	undo() { compose logs --tail 20; compose down --volumes; }
	# Nothing listens on port 9 inside the container, so the message is parked.
	export PARSEC_IMAGE=parsec-check PARSEC_PORT=0 ORDERS_URL=http://127.0.0.1:9/orders
	export PARSEC_TOKEN=token-for-$commit POSTGRES_PASSWORD=password/for:$commit
	up() {
		compose up --detach --no-build
		address=$(compose port parsec 8000)
		await "the server to be ready" curl --fail --noproxy '*' "http://$address/readyz"
	}
	cli() { compose exec -T parsec parsec "$@"; }

	up
	expect '.dlq_backend == "postgres"' cli --json
	expect '.outcome == "dead_lettered"' cli publish orders --body 'order 88'
	compose down
	up
	curl --silent --show-error --fail --noproxy '*' -H "Authorization: Bearer $PARSEC_TOKEN" -H 'Content-Type: application/json' \
		-d '{"sink": "orders"}' "http://$address/parsec.v1.ParsecService/DlqList" >list.json
	[ "$(jq -r '.items[].body' list.json)" = 'order 88' ] || fail "new containers list: $(cat list.json)"
}

# finish ends what a check started, and shows the server's log if the check failed.
finish() {
	local status=$?
	set +e
	[ $status = 0 ] || [ ! -e server.log ] || cat server.log >&2
	jobs -rp | xargs -r kill
	undo
	exit $status
}

for way in "$@"; do
	have "check_$way" || fail "unknown check \"$way\": use deb, git, library, image or compose"
	step "Install check: $way"
	mkdir "$work/in-$way"
	(
		cd "$work/in-$way"
		undo() { :; }
		trap finish EXIT
		"check_$way"
	)
	echo "ok: $way"
done
