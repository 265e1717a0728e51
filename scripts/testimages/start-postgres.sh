#!/usr/bin/env bash
# Starts Postgres as the official image does, creating its data on first use.
set -eu
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
if [ ! -e "$PGDATA/PG_VERSION" ]; then
	initdb --no-sync --no-locale --encoding=UTF8 --auth=scram-sha-256 --pwfile=<(echo "$POSTGRES_PASSWORD")
	echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
fi
exec postgres -h '*'
