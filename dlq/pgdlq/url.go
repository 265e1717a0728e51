package pgdlq

import (
	"errors"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// parseURL takes the store's own options out of raw and gives the rest to pgx.
// It does not use net/url, which refuses some of libpq's lists of hosts and
// quotes the password in its errors.
func parseURL(raw string) (*pgxpool.Config, settings, error) {
	set := settings{schema: defaultSchema}
	scheme, rest, found := strings.Cut(strings.TrimSpace(raw), "://")
	if !found || !strings.EqualFold(scheme, "postgres") && !strings.EqualFold(scheme, "postgresql") {
		return nil, set, errcode.ConfigInvalid.Errorf("a Postgres URL starts with postgres:// or postgresql://")
	}
	// Otherwise part of a password could be taken for a host or a database, and shown as one.
	if user, after, ok := strings.Cut(rest, "@"); ok && (strings.ContainsAny(user, "/?") || strings.Contains(after, "@")) {
		return nil, set, errcode.ConfigInvalid.Errorf("the Postgres URL is ambiguous; in a user name, password or option, write @ as %%40, / as %%2F and ? as %%3F")
	}
	address, query, _ := strings.Cut(rest, "?")
	own, driver, err := splitOptions(query)
	if err != nil {
		return nil, set, err
	}
	if set.retention, err = dlq.RetentionFromURL(own); err != nil {
		return nil, set, err
	}
	if names := own["schema"]; len(names) > 1 {
		return nil, set, errcode.ConfigInvalid.Errorf("store option schema must be given once")
	} else if len(names) == 1 {
		set.schema = schema(names[0])
	}

	config, err := pgxpool.ParseConfig("postgres://" + address + "?" + strings.Join(driver, "&"))
	if err != nil {
		if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			parseErr.ConnString = "postgres://..."
		}
		// Only the text is kept: the error's causes may hold the whole URL.
		return nil, set, errcode.ConfigInvalid.Errorf("bad Postgres URL: %s", err.Error())
	}
	if config.HealthCheckPeriod <= 0 {
		return nil, set, errcode.ConfigInvalid.Errorf("URL option pool_health_check_period must be above zero")
	}
	return config, set, nil
}

// splitOptions returns the store's options decoded, and the driver's as written.
// It refuses others, which pgx would send to the server as settings.
func splitOptions(query string) (own url.Values, driver []string, err error) {
	own = url.Values{}
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, nil, errcode.ConfigInvalid.Errorf("an option of the Postgres URL has no value; write name=value, and & in a value as %%26")
		}
		switch name {
		case "schema", "capacity", "max_len", "max_age":
			if value, err = url.PathUnescape(value); err != nil {
				return nil, nil, errcode.ConfigInvalid.Errorf("URL option %s: %w", name, err)
			}
			own.Add(name, value)
		case "host", "port", "dbname", "user", "password", "passfile", "service", "servicefile",
			"connect_timeout", "application_name", "options", "target_session_attrs",
			"sslmode", "sslcert", "sslcertmode", "sslkey", "sslpassword", "sslrootcert", "sslsni", "sslnegotiation",
			"channel_binding", "require_auth", "krbsrvname", "krbspn", "min_protocol_version", "max_protocol_version",
			"default_query_exec_mode", "statement_cache_capacity", "description_cache_capacity",
			"pool_max_conns", "pool_min_conns", "pool_min_idle_conns", "pool_max_conn_lifetime",
			"pool_max_conn_lifetime_jitter", "pool_max_conn_idle_time", "pool_health_check_period", "pool_ping_timeout":
			driver = append(driver, pair)
		default:
			return nil, nil, errcode.ConfigInvalid.Errorf("unknown Postgres URL option %.64q; use schema, capacity, max_len, max_age or a connection option such as sslmode", name)
		}
	}
	return own, driver, nil
}
