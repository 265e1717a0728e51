package operator

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/outbox"
)

// SetPaused pauses or resumes a tenant or, if that is empty, the whole sink.
func (o *Operator) SetPaused(ctx context.Context, sinkName, tenantName string, paused bool) (_ outbox.Paused, err error) {
	event := dlq.AuditEvent{Action: "resume", Sink: record.Cut(sinkName, sinkname.MaxBytes), Tenant: record.Cut(tenantName, tenant.MaxBytes)}
	if paused {
		event.Action = "pause"
	}
	defer func() { o.parked.Audit(ctx, event, err) }()
	if err := o.checkTenant(ctx, sinkName, tenantName); err != nil {
		return outbox.Paused{}, err
	}
	var which *string
	if tenantName != "" {
		which = &tenantName
	}
	result := outbox.Paused{Sink: sinkName, Tenant: tenantName}
	if result.Changed, err = o.engine.SetPaused(ctx, sinkName, which, paused); err != nil {
		return outbox.Paused{}, err
	}
	err = o.engine.Heeded(ctx)
	result.Paused = paused || o.engine.State(sinkName).Paused
	return result, err
}

// checkTenant checks the names of a sink and a tenant, and catches up.
func (o *Operator) checkTenant(ctx context.Context, sinkName, tenantName string) error {
	if err := cmp.Or(tenant.Check("tenant", tenantName), o.checkKnown(ctx, sinkName)); err != nil {
		return err
	}
	return o.catchUp(ctx)
}

// Tenants returns a page of a sink's tenants. Its cost grows with their number, and not with their messages'.
func (o *Operator) Tenants(ctx context.Context, sinkName string, opts outbox.TenantOptions) (outbox.TenantPage, error) {
	limit, err := pageSize(opts.Limit)
	if err == nil {
		err = o.checkTenant(ctx, sinkName, opts.Tenant)
	}
	if err != nil {
		return outbox.TenantPage{}, err
	}
	state := o.engine.State(sinkName)
	all, err := o.tenants(ctx, sinkName, opts.Tenant, &state)
	if err != nil {
		return outbox.TenantPage{}, err
	}
	slices.SortFunc(all, worstFirst)
	page := outbox.TenantPage{Sink: sinkName, Paused: state.Paused, Total: len(all)}
	if opts.Cursor != "" {
		next, ok := parseTenantCursor(opts.Cursor)
		if !ok {
			return outbox.TenantPage{}, errCursor(opts.Cursor)
		}
		from, _ := slices.BinarySearchFunc(all, next, worstFirst)
		all = all[from:]
	}
	if len(all) > limit {
		page.NextCursor, all = tenantCursor(all[limit]), all[:limit]
	}
	page.Tenants = append([]outbox.Tenant{}, all...)
	err = o.addLastErrors(ctx, sinkName, page.Tenants)
	if err == nil && opts.Tenant != "" && len(page.Tenants) == 1 && page.Tenants[0].LastError == "" {
		page.Tenants[0].LastError, err = o.lastParkedError(ctx, sinkName, opts.Tenant)
	}
	return page, err
}

// lastParkedError returns the error of a tenant's newest dead letter. It reads only the sink's latest page.
func (o *Operator) lastParkedError(ctx context.Context, sinkName, tenantName string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, o.engine.StoreTimeout)
	defer cancel()
	records, _, err := o.engine.DLQStore.Scan(ctx, dlq.ScanRequest{Sink: sinkName, Reverse: true, Limit: dlq.MaxBatch, MaxBytes: pageBytes})
	if err != nil {
		return "", errcode.Unavailable.Errorf("reading the tenant's dead letters: %w", err)
	}
	for i := range records {
		var content record.Content
		if r := &records[i]; content.Decode(r.Data, r.Error) && tenant.Matches(&content.Message, tenantName) {
			return r.Error, nil
		}
	}
	return "", nil
}

// tenants returns every tenant of which there is something to say, or just the one named.
func (o *Operator) tenants(ctx context.Context, sinkName, only string, state *delivery.SinkState) (all []outbox.Tenant, _ error) {
	req, idle := outbox.LanesRequest{Sink: sinkName, From: only, Limit: 1}, map[string]bool{only: true}
	if only == "" {
		req.Limit, idle = outbox.MaxBatch, maps.Clone(state.PausedTenants)
		for name := range state.Troubles {
			if name != "" {
				idle[name] = true
			}
		}
	}
	for {
		lanes, more, err := o.engine.Lanes(ctx, req)
		if err != nil {
			return nil, err
		}
		for _, lane := range lanes {
			if only != "" && lane.Tenant != only {
				break
			}
			if len(all) == 0 || all[len(all)-1].Tenant != lane.Tenant {
				all = append(all, describeTenant(lane.Tenant, state))
				delete(idle, lane.Tenant)
			}
			t := &all[len(all)-1]
			if t.Waiting += lane.Count; t.Oldest.IsZero() || lane.Oldest.Time().Before(t.Oldest) {
				t.Oldest = lane.Oldest.Time()
			}
		}
		if !more || only != "" || len(lanes) == 0 {
			break
		}
		req.From = lanes[len(lanes)-1].Tenant + "\x00"
	}
	for name := range idle {
		all = append(all, describeTenant(name, state))
	}
	return all, nil
}

func describeTenant(name string, state *delivery.SinkState) outbox.Tenant {
	trouble := state.Trouble(name)
	t := outbox.Tenant{Tenant: name, State: outbox.TenantOK, LastError: trouble.LastError}
	switch {
	case state.Paused || state.PausedTenants[name]:
		t.State = outbox.TenantPaused
	case trouble.Down:
		t.State, t.NextAttemptAt = outbox.TenantDown, nextTry(trouble).Time()
	case trouble.Until != 0:
		t.State, t.NextAttemptAt = outbox.TenantThrottled, nextTry(trouble).Time()
	}
	return t
}

// addLastErrors gives each tenant that has none the latest error among its oldest
// few messages, which is where those that keep failing end up.
func (o *Operator) addLastErrors(ctx context.Context, sinkName string, tenants []outbox.Tenant) error {
	const few, readsAtOnce = 4, 8
	var reads errgroup.Group
	reads.SetLimit(readsAtOnce)
	for i := range tenants {
		t := &tenants[i]
		if t.LastError != "" || t.Waiting == 0 {
			continue
		}
		reads.Go(func() error {
			rows, _, err := o.engine.Scan(ctx, outbox.ScanRequest{Sink: sinkName, Tenant: &t.Tenant, Limit: few})
			var latest time.Time
			for i := range rows {
				if p := delivery.ProgressOf(&rows[i]); len(p.History) > 0 && p.History[len(p.History)-1].At.After(latest) {
					t.LastError, latest = p.LastError, p.History[len(p.History)-1].At
				}
			}
			return err
		})
	}
	return reads.Wait()
}

func rank(s outbox.TenantState) int {
	return slices.Index([]outbox.TenantState{outbox.TenantDown, outbox.TenantThrottled, outbox.TenantPaused, outbox.TenantOK}, s)
}

func worstFirst(a, b outbox.Tenant) int {
	return cmp.Or(cmp.Compare(rank(a.State), rank(b.State)), cmp.Compare(b.Waiting, a.Waiting), strings.Compare(a.Tenant, b.Tenant))
}

// tenantCursor names the place of a tenant in the order.
func tenantCursor(t outbox.Tenant) string {
	return string(t.State) + "." + strconv.FormatInt(t.Waiting, 10) + "." + base64.RawURLEncoding.EncodeToString([]byte(t.Tenant))
}

func parseTenantCursor(cursor string) (outbox.Tenant, bool) {
	state, rest, _ := strings.Cut(cursor, ".")
	count, encoded, whole := strings.Cut(rest, ".")
	waiting, countErr := strconv.ParseInt(count, 10, 64)
	name, nameErr := base64.RawURLEncoding.DecodeString(encoded)
	t := outbox.Tenant{Tenant: string(name), State: outbox.TenantState(state), Waiting: waiting}
	return t, whole && countErr == nil && nameErr == nil && rank(t.State) >= 0
}
