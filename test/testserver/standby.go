package testserver

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// PostgresPair starts a primary and a synchronous standby that streams from it.
// The group's URL names both, and chooses the one that can write. No commit
// returns between a failover's kill and the old primary's return as the standby.
func PostgresPair(tb TB) *Group {
	tb.Helper()
	args := []string{"-c", "synchronous_standby_names=*", "-c", "wal_keep_size=64MB", "-c", "wal_retrieve_retry_interval=100ms"}
	primary, standby := OwnPostgres(tb, args...), newLocal(tb, "initdb")
	config, err := pgx.ParseConfig(primary.URL)
	must(tb, err)
	standby.copyFrom(primary)
	standby.startPostgres(config.Password, args)
	awaitStandby := func() {
		primary.awaitSQL("SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming')")
	}
	awaitStandby()

	g := &Group{Addrs: []string{primary.Addr, standby.Addr}, Nodes: []*Server{primary, standby}}
	g.URL = strings.Replace(primary.URL, primary.Addr, strings.Join(g.Addrs, ","), 1) + "&target_session_attrs=read-write"
	g.master = func() *Server { return primary }
	g.failover = func(lag time.Duration) {
		tb.Helper()
		if lag > 0 {
			standby.execSQL("ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()")
			primary.awaitSQL("SELECT NOT EXISTS (SELECT FROM pg_stat_replication)")
			time.Sleep(lag)
			primary.awaitSQL("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')")
		}
		primary.Kill()
		standby.execSQL("SELECT pg_promote(wait => false)")
		standby.awaitSQL("SELECT NOT pg_is_in_recovery()")
		primary, standby = standby, primary
		standby.copyFrom(primary)
		standby.Restart()
		awaitStandby()
	}
	return g
}

// copyFrom gives a server that is not running the files of a standby of primary.
func (s *Server) copyFrom(primary *Server) {
	s.tb.Helper()
	// The directory itself stays. By its inode Postgres finds, and frees, the shared memory of a killed server.
	files, err := filepath.Glob(filepath.Join(s.dir, dataDir, "*"))
	must(s.tb, err)
	for _, file := range files {
		must(s.tb, os.RemoveAll(file))
	}
	s.runPostgresTool("pg_basebackup", "--dbname="+primary.URL, "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
}

// execSQL runs statements that must succeed.
func (s *Server) execSQL(statements ...string) {
	s.tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.URL)
	must(s.tb, err)
	defer conn.Close(ctx)
	for _, statement := range statements {
		_, err := conn.Exec(ctx, statement)
		must(s.tb, err)
	}
}

// awaitSQL repeats a query until it answers true.
func (s *Server) awaitSQL(query string) {
	s.tb.Helper()
	await(s.tb, s.Addr+" to confirm "+query, func(ctx context.Context) error {
		conn, err := pgx.Connect(ctx, s.URL)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		var holds bool
		if err := conn.QueryRow(ctx, query).Scan(&holds); err != nil || holds {
			return err
		}
		return errors.New("it is false")
	})
}
