// The names that the manual's Go samples may take for granted.
package samples

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/slacksink"
	"github.com/parsec/parsec/sink/smtpsink"
	"github.com/parsec/parsec/sink/webhooksink"
)

var (
	ctx                          context.Context
	p                            *parsec.Parsec
	opts                         parsec.Options
	queue                        *dlq.Queue
	c                            *consumer.Consumer
	client, redisClient          *redis.Client
	pool                         *pgxpool.Pool
	db                           *sql.DB
	mux                          *http.ServeMux
	orders, hooks                sink.Sink
	msg                          sink.Message
	body                         []byte
	token                        string
	send, charge, refund, review func(context.Context, sink.Message) error
	sendSMS                      func(context.Context, string, []byte) error
	findCustomer                 func(context.Context, string) (struct{ HookURL, HookSecret string }, error)
)
