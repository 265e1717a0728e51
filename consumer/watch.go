package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/work"
)

const (
	// blockFor bounds one blocking command, so that a dead connection is noticed.
	blockFor = 5 * time.Second
	// pollEvery is how often a source is read while it cannot be watched.
	pollEvery = 200 * time.Millisecond
)

// blocker waits until the source has a message past cursor, and takes nothing.
type blocker func(ctx context.Context, conn *redis.Client, cursor string) error

// watchWith signals arrived when a drained source has a message again. It blocks
// on a connection of its own, which spares the caller's pool and can be closed
// to interrupt it. Since it takes nothing, a fault here only delays a read, and
// that read reports what is wrong.
func (k *keyed) watchWith(ctx context.Context, block blocker) {
	for ctx.Err() == nil {
		if master, err := masterOf(ctx, k.client, k.source.key); err == nil {
			k.watchOn(ctx, redis.NewClient(privateOptions(master.Options())), block)
		}
		work.Sleep(ctx, pollEvery)
		k.arrived.Send()
	}
}

func (k *keyed) watchOn(ctx context.Context, conn *redis.Client, block blocker) {
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	for {
		select {
		case cursor := <-k.drained:
			if err := block(ctx, conn, cursor); err != nil && !errors.Is(err, redis.Nil) {
				return
			}
			k.arrived.Send()
		case <-ctx.Done():
			return
		}
	}
}

// privateOptions are for one connection to the server that o describes, on which
// no command is ever resent. Under Sentinel, o's dialer finds the master.
func privateOptions(o *redis.Options) *redis.Options {
	return &redis.Options{
		Network: o.Network, Addr: o.Addr, Dialer: o.Dialer, DialTimeout: o.DialTimeout, TLSConfig: o.TLSConfig,
		Username: o.Username, Password: o.Password, DB: o.DB, ClientName: o.ClientName, OnConnect: o.OnConnect,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,

		Protocol: 2, DisableIdentity: true, PoolSize: 1, MaxRetries: -1, DialerRetries: 1,
	}
}
