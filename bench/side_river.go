package main

import (
	"context"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
)

// riverAhead is a number of workers with which River's fetches are as large as Parsec's reads.
const riverAhead = 2000

// riverArgs holds the body as text, which spares River a base64 encoding.
type riverArgs struct {
	Body string `json:"body"`
}

func (riverArgs) Kind() string { return topic }

// riverPeer inserts through a client of its own. That client's default cooldown
// keeps it from adding a NOTIFY, and the lock that takes, to most commits.
type riverPeer struct {
	*trial
	desk
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
	// workerSettings ends the URL of the workers' connections.
	workerSettings string
}

func newRiver(t *trial, connections int) *riverPeer {
	pool := dialPostgres(t.scope, t.url(), connections)
	driver, logger := riverpgxv5.New(pool), logAt(slog.LevelError)
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: logger})).Migrate(t.ctx, rivermigrate.DirectionUp, nil))
	return &riverPeer{trial: t, pool: pool, client: must(river.NewClient(driver, &river.Config{Logger: logger}))}
}

func (r *riverPeer) insert(_ int, body []byte) {
	must(r.client.Insert(r.ctx, riverArgs{string(body)}, nil))
}

func (r *riverPeer) insertMany(bodies [][]byte, opts *river.InsertOpts) {
	jobs := make([]river.InsertManyParams, len(bodies))
	for i, body := range bodies {
		jobs[i] = river.InsertManyParams{Args: riverArgs{string(body)}, InsertOpts: opts}
	}
	must(r.client.InsertManyFast(r.ctx, jobs))
}

// serve starts workers on their own pool, with the shortest cooldown and poll
// interval that River accepts.
func (r *riverPeer) serve(receive receiver) (stop func()) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverArgs]) error {
		return receive(ctx, numberOf(job.Args.Body))
	}))
	client := must(river.NewClient(riverpgxv5.New(dialPostgres(r.scope, r.url()+r.workerSettings, 8)), &river.Config{
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin,
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: r.handlers}},
		Workers: workers, Logger: logAt(slog.LevelError),
	}))
	check(client.Start(r.ctx))
	stop = func() { _ = client.Stop(context.WithoutCancel(r.ctx)) }
	r.Cleanup(stop)
	return stop
}

func (r *riverPeer) jobs(state rivertype.JobState) int {
	return number(r.ctx, r.pool, "SELECT count(*) FROM river_job WHERE state = $1", string(state))
}

func (r *riverPeer) available() int { return r.jobs(rivertype.JobStateAvailable) }

func (r *riverPeer) settle() {
	r.await("River to record its results", func() bool { return r.jobs(rivertype.JobStateRunning) == 0 })
}

// discard makes n dead letters by failing them, and leaves the workers running.
// The vacuum clears the row versions that this leaves, which would slow River.
func (r *riverPeer) discard(n int) (stop func()) {
	r.insertMany(numbered(n), &river.InsertOpts{MaxAttempts: 1})
	r.analyze()
	failed := r.admit(n, errDeclined)
	stop = r.serve(r.receive)
	failed.wait(r.ctx)
	r.settle()
	must(r.pool.Exec(r.ctx, "VACUUM ANALYZE river_job"))
	return stop
}

func discarded() *river.JobListParams {
	return river.NewJobListParams().States(rivertype.JobStateDiscarded)
}

func riverWrite(goroutines, connections int) func(*trial) {
	return func(t *trial) {
		r := newRiver(t, connections)
		t.writes(goroutines, r.insert, r.available)
	}
}

func riverInsertMany(t *trial) {
	r := newRiver(t, 1)
	bulkWrites(t, bulkSize, river.InsertManyParams{Args: riverArgs{string(text(bodyBytes))}}, func(batch []river.InsertManyParams) {
		must(r.client.InsertManyFast(t.ctx, batch))
	}, r.available)
}

func riverInsertTx(t *trial) {
	r := newRiver(t, txConnections)
	t.transactions(r.pool, func(tx pgx.Tx, body []byte) {
		must(r.client.InsertTx(t.ctx, tx, riverArgs{string(body)}, nil))
	}, r.available)
}

func riverIsolation(t *trial) {
	r, w := newRiver(t, 16), newWard(t)
	r.serve(w.receive)
	w.measure(func(bodies [][]byte) { r.insertMany(bodies, nil) }, func(body []byte) { r.insert(0, body) })
}

func riverDeliver(connections int) func(*trial) {
	return func(t *trial) {
		r := newRiver(t, connections)
		r.serve(r.receive)
		t.deliveries(&r.desk, r.insert, r.settle)
		expect("jobs completed", r.jobs(rivertype.JobStateCompleted)-t.warmUp(), t.want)
	}
}

// riverReplay retries job by job, which is all that River's API offers, but
// from several connections and with many jobs to a commit. Its workers skip the
// synchronous commit, since Parsec's leases do.
func riverReplay(t *trial) {
	const connections = 8
	r := newRiver(t, connections)
	r.workerSettings = "&synchronous_commit=off"
	r.discard(t.work)
	handled := r.admit(t.work, nil)
	t.timed(func() {
		jobs := must(r.client.JobList(t.ctx, discarded().First(t.work))).Jobs
		batches := slices.Collect(slices.Chunk(jobs, pageSize))
		share(len(batches), connections, func(i int) {
			check(pgx.BeginFunc(t.ctx, r.pool, func(tx pgx.Tx) error {
				for _, job := range batches[i] {
					must(r.client.JobRetryTx(t.ctx, tx, job.ID))
				}
				return nil
			}))
		})
		handled.wait(t.ctx)
	})
	r.settle()
	handled.verify(t.want)
	expect("jobs completed", r.jobs(rivertype.JobStateCompleted), t.want)
}

func riverList(t *trial) {
	r := newRiver(t, 1)
	stop := r.discard(listed)
	stop()
	params := discarded().OrderBy(river.JobListOrderByID, river.SortOrderDesc).First(pageSize)
	t.pages(func(each func(int)) {
		for _, job := range must(r.client.JobList(t.ctx, params)).Jobs {
			each(len(job.EncodedArgs))
		}
	})
}
