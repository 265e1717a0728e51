package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

// scoped is a Service that keeps each caller to its own sinks. It does not embed
// the Service, so a new method does not compile until it has a rule here.
type scoped struct{ next service.Service }

// amongSinks runs do on the sinks that were asked for or, if none was, on all the caller's.
// It refuses another sink in the same words whether or not it exists.
func amongSinks[T any](ctx context.Context, asked []string, do func(sinks []string) (T, error)) (none T, _ error) {
	caller := auth.CallerOf(ctx)
	if len(asked) == 0 {
		asked = caller.Sinks
	}
	for _, name := range asked {
		if !caller.MayUse(name) {
			return none, forbidden("this token is limited to some sinks; name one of them: %s", strings.Join(caller.Sinks, ", "))
		}
	}
	result, err := do(asked)
	if caller.Limited() && errors.Is(err, errcode.NoSink) { // whose text lists the sinks that there are
		err = errcode.NoSink.Errorf("no sink named %s is configured", strings.Join(asked, " or "))
	}
	return result, err
}

// inSink runs do if the caller may use the sink.
func inSink[T any](ctx context.Context, sinkName string, do func() (T, error)) (T, error) {
	return amongSinks(ctx, []string{sinkName}, func([]string) (T, error) { return do() })
}

// acrossSinks runs do, which cannot be kept to some sinks, unless the caller is limited.
func acrossSinks[T any](ctx context.Context, what string, do func() (T, error)) (none T, _ error) {
	if auth.CallerOf(ctx).Limited() {
		return none, forbidden("%s covers every sink, and this token is limited to some", what)
	}
	return do()
}

// inSelection runs do on a selection. If that covers every sink and the caller is
// limited, it runs it on each of the caller's, and adds up the results with join.
func inSelection[T any](ctx context.Context, from service.Selection, join func(T, T) T, do func(service.Selection) (T, error)) (all T, _ error) {
	caller := auth.CallerOf(ctx)
	if from.Sink != "" || !caller.Limited() {
		return inSink(ctx, from.Sink, func() (T, error) { return do(from) })
	}
	for _, from.Sink = range caller.Sinks {
		part, err := do(from)
		if all = join(all, part); err != nil && !errors.Is(err, errcode.NoSink) {
			return all, err
		}
	}
	return all, nil
}

func sum(a, b int64) int64 { return a + b }

// onItem runs do if the caller may use the sink of a dead letter.
func onItem[T any](ctx context.Context, s scoped, id string, do func() (T, error)) (none T, _ error) {
	if !auth.CallerOf(ctx).Limited() {
		return do()
	}
	shown, err := s.Show(ctx, id)
	if err != nil {
		return none, err
	}
	return inSink(ctx, shown.Item.Sink, do)
}

// ownItem gives a limited caller one answer for an item of another sink and for one that is not there.
func ownItem(ctx context.Context, id string, show func(context.Context, string) (service.Shown, error)) (service.Shown, error) {
	shown, err := show(ctx, id)
	if caller := auth.CallerOf(ctx); caller.Limited() && (errors.Is(err, errcode.NotFound) || err == nil && !caller.MayUse(shown.Item.Sink)) {
		return service.Shown{}, errcode.NotFound.Errorf("no item of this token's sinks has the id %.64s", id)
	}
	return shown, err
}

// statusFor leaves out of s, which it does not change, all that may tell of other sinks.
func statusFor(caller auth.Caller, s service.Status) service.Status {
	if !caller.Limited() {
		return s
	}
	s.Sinks = slices.DeleteFunc(slices.Clone(s.Sinks), func(sink parsec.SinkStatus) bool { return !caller.MayUse(sink.Name) })
	s.Warnings = slices.DeleteFunc(slices.Clone(s.Warnings), func(warning string) bool {
		return warning != delivery.SuspendedWarning &&
			!slices.ContainsFunc(caller.Sinks, func(name string) bool { return strings.Contains(warning, fmt.Sprintf("sink %q", name)) })
	})
	s.Reporters = []service.Report{}
	return s
}

// scopedMetrics serves the metrics of the caller's own status.
func scopedMetrics(status statusFunc) http.HandlerFunc {
	whole := metrics(status)
	return func(w http.ResponseWriter, r *http.Request) {
		scrape := whole
		if caller := auth.CallerOf(r.Context()); caller.Limited() {
			scrape = metrics(func(maxAge time.Duration) service.Status { return statusFor(caller, status(maxAge)) })
		}
		scrape.ServeHTTP(w, r)
	}
}

func (s scoped) Status(ctx context.Context) (service.Status, error) {
	status, err := s.next.Status(ctx)
	return statusFor(auth.CallerOf(ctx), status), err
}

func (s scoped) Limits(ctx context.Context) (service.Limits, error) { return s.next.Limits(ctx) }

func (s scoped) Publish(ctx context.Context, to service.Target, m sink.Message) (service.Published, error) {
	return inSink(ctx, to.Sink, func() (service.Published, error) { return s.next.Publish(ctx, to, m) })
}

func (s scoped) PublishBatch(ctx context.Context, to service.Target, messages []sink.Message) ([]service.Published, error) {
	results, err := inSink(ctx, to.Sink, func() ([]service.Published, error) { return s.next.PublishBatch(ctx, to, messages) })
	for i, result := range results { // a reload can remove the sink in the middle of a batch
		_, results[i].Err = inSink(ctx, to.Sink, func() (service.Published, error) { return result, result.Err })
	}
	return results, err
}

func (s scoped) List(ctx context.Context, from service.Selection, limit int, cursor string) (dlq.Page, error) {
	list := func() (dlq.Page, error) { return s.next.List(ctx, from, limit, cursor) }
	if from.Sink != "" {
		return inSink(ctx, from.Sink, list)
	}
	from.ListOnly = auth.CallerOf(ctx).Sinks
	return list()
}

func (s scoped) Count(ctx context.Context, from service.Selection) (int64, error) {
	return inSelection(ctx, from, sum, func(from service.Selection) (int64, error) { return s.next.Count(ctx, from) })
}

func (s scoped) Causes(ctx context.Context, from service.Selection) (dlq.Causes, error) {
	return inSelection(ctx, from, joinCauses, func(from service.Selection) (dlq.Causes, error) { return s.next.Causes(ctx, from) })
}

// joinCauses adds up the causes of different sinks.
func joinCauses(a, b dlq.Causes) dlq.Causes {
	all := dlq.Causes{Causes: append([]dlq.Cause{}, a.Causes...), Other: a.Other + b.Other}
	for _, cause := range b.Causes {
		i := slices.IndexFunc(all.Causes, func(c dlq.Cause) bool { return c.Key == cause.Key })
		if i < 0 {
			all.Causes = append(all.Causes, cause)
			continue
		}
		same := &all.Causes[i]
		same.Count, same.Sinks = same.Count+cause.Count, slices.Concat(same.Sinks, cause.Sinks)
		same.FirstAt = slices.MinFunc([]time.Time{same.FirstAt, cause.FirstAt}, time.Time.Compare)
		same.LastAt = slices.MaxFunc([]time.Time{same.LastAt, cause.LastAt}, time.Time.Compare)
	}
	slices.SortStableFunc(all.Causes, func(a, b dlq.Cause) int { return cmp.Compare(b.Count, a.Count) })
	return all
}

func (s scoped) Export(ctx context.Context, w io.Writer, from service.Selection) (int64, error) {
	return inSelection(ctx, from, sum, func(from service.Selection) (int64, error) { return s.next.Export(ctx, w, from) })
}

func (s scoped) Show(ctx context.Context, id string) (service.Shown, error) {
	return ownItem(ctx, id, s.next.Show)
}

func (s scoped) Replay(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	return onItem(ctx, s, id, func() (dlq.Replayed, error) { return s.next.Replay(ctx, id, edit) })
}

func (s scoped) ReplayAsync(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	return onItem(ctx, s, id, func() (dlq.Replayed, error) { return s.next.ReplayAsync(ctx, id, edit) })
}

func (s scoped) Discard(ctx context.Context, id string, lineage bool) (dlq.Discarded, error) {
	return onItem(ctx, s, id, func() (dlq.Discarded, error) { return s.next.Discard(ctx, id, lineage) })
}

func (s scoped) ReplayAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return inSink(ctx, b.Sink, func() (dlq.Summary, error) { return s.next.ReplayAll(ctx, b) })
}

func (s scoped) DiscardAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return inSink(ctx, b.Sink, func() (dlq.Summary, error) { return s.next.DiscardAll(ctx, b) })
}

func (s scoped) Import(ctx context.Context, r io.Reader, opts dlq.CopyOptions) (dlq.Copied, error) {
	return acrossSinks(ctx, "an import", func() (dlq.Copied, error) { return s.next.Import(ctx, r, opts) })
}

func (s scoped) Backup(ctx context.Context, w io.Writer, opts parsec.BackupOptions) (parsec.BackupContents, error) {
	return acrossSinks(ctx, "a backup", func() (parsec.BackupContents, error) { return s.next.Backup(ctx, w, opts) })
}

func (s scoped) Restore(ctx context.Context, r io.Reader, opts parsec.BackupOptions) (parsec.BackupContents, error) {
	return acrossSinks(ctx, "a restore", func() (parsec.BackupContents, error) { return s.next.Restore(ctx, r, opts) })
}
