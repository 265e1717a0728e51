package redisdlq_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/redisreplica"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

// serverSeconds is the processor time that Redis has used.
func serverSeconds(b *testing.B, admin redis.UniversalClient) float64 {
	info := redisreplica.ParseInfo(admin.Info(b.Context(), "cpu").Val())
	user, _ := strconv.ParseFloat(info["used_cpu_user"], 64)
	system, _ := strconv.ParseFloat(info["used_cpu_sys"], 64)
	return user + system
}

// BenchmarkOutbox puts b.N rows of 300 bytes, and then reads and removes them with
// receipts. For each of the two it reports rows a second, and Redis's processor time for a row.
func BenchmarkOutbox(b *testing.B) {
	url := testserver.OwnRedis(b).URL
	admin, body := connect(b, url), make([]byte, 300)
	for _, shape := range []struct{ tenants, keys int }{{1, 0}, {100_000, 0}, {1, 1000}} {
		b.Run(fmt.Sprintf("tenants=%d/keys=%d", shape.tenants, shape.keys), func(b *testing.B) {
			check(b, admin.FlushAll(b.Context()).Err())
			o := openOutbox(b, url)
			phase := func(name string, run func()) {
				began, used := b.Elapsed(), serverSeconds(b, admin)
				run()
				b.ReportMetric(float64(b.N)/(b.Elapsed()-began).Seconds(), name+"/s")
				b.ReportMetric((serverSeconds(b, admin)-used)*1e6/float64(b.N), "redis-µs/"+name)
			}
			tenant := func(n int) string { return "cus_" + strconv.Itoa(n%shape.tenants) }

			phase("put", func() {
				for n := 0; n < b.N; {
					req := newPut()
					for ; n < b.N && len(req.Rows) < 500; n++ {
						row := outbox.Row{Lane: outbox.Lane{Sink: sinkName, Tenant: tenant(n)}, IDHash: rand.Int64(), Data: body}
						if shape.keys > 0 {
							row.OrderKey = "order-" + strconv.Itoa(n%shape.keys)
						}
						req.Rows = append(req.Rows, outbox.NewRow{Row: row})
					}
					put(b, o, req)
				}
			})
			phase("delivery", func() {
				for n := 0; n < b.N; {
					read := outbox.ReadRequest{Sink: sinkName, Now: 1, MaxBytes: plenty}
					for i := range min(shape.tenants, 256) {
						read.Ranges = append(read.Ranges, outbox.Range{Tenant: tenant(n + i), Limit: 256 / min(shape.tenants, 256), MaxBytes: plenty})
					}
					if shape.keys > 0 {
						read.Ranges = append(read.Ranges, outbox.Range{Tenant: tenant(0), Timed: true, Limit: 256, MaxBytes: plenty})
					}
					results, err := o.Read(b.Context(), read)
					check(b, err)
					settle := outbox.SettleRequest{Sink: sinkName, Now: 1}
					for _, result := range results {
						for _, row := range result.Rows {
							settle.Changes = append(settle.Changes, outbox.Change{Row: row})
						}
					}
					got := len(settle.Changes)
					if got == 0 {
						b.Fatalf("only %d of %d rows came back", n, b.N)
					}
					settle.Receipts = &outbox.Receipts{At: 1, Keys: make([]byte, 14*got), Data: make([]byte, 50*got)}
					_, err = o.Settle(b.Context(), settle)
					check(b, err)
					n += got
				}
			})
		})
	}
}
