package admin

import (
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

const limitedToken = "limited-s3cret"

// ids name a dead letter and a waiting message.
type ids struct{ parked, waiting string }

// newScopedRig has the same messages in the sinks "mine", "also" and "payroll". Its
// limited token has the first two, and "gone", which does not exist.
func newScopedRig(t *testing.T) (*rig, map[string]ids) {
	names := []string{"also", "mine", "payroll"}
	r := newRig(t, func(p *parsec.Options, o *Options) {
		p.Sinks = nil
		for _, name := range names {
			p.Sinks = append(p.Sinks, sink.Func(name, func(_ context.Context, m sink.Message) error {
				if m.Subject == "fails" {
					return errors.New("503 try later")
				}
				return nil
			}))
		}
		o.Tokens = []Token{{Name: "team", Token: limitedToken, Role: RoleManagement, Sinks: []string{"mine", "gone", "also"}}}
		o.Reporters = map[string]Reporter{"payroll-relay": func(context.Context) Report { return Report{LastError: "down"} }}
	})
	ctx, all, made := t.Context(), r.dial(rigToken), map[string]ids{}
	for _, name := range names {
		m := sink.Message{ID: "m1", Tenant: "cus", Body: []byte(name)}
		_, err := r.p.PublishOrSink(ctx, name, m)
		r.check(err)
		m.Subject = "fails"
		parked, err := r.p.PublishOrSink(ctx, name, m)
		r.check(err)
		_, err = r.p.Enqueue(ctx, name, m, parsec.After(time.Hour))
		r.check(err)
		page, err := all.List(ctx, service.Selection{Sink: name, Outbox: true}, 0, "")
		r.check(err)
		made[name] = ids{parked.ItemID, page.Items[0].ID}
	}
	_, err := all.Pause(ctx, "payroll", "")
	r.check(err)
	r.until("the receipts are written", func() bool {
		page, err := all.History(ctx, outbox.ReceiptOptions{})
		return err == nil && len(page.Receipts) == len(names)
	})
	return r, made
}

// outcome is a call's result and error, as text.
type outcome struct {
	text string
	err  error
}

func outcomeOf[T any](result T, err error) outcome { return outcome{asJSON(result), err} }

// callEach calls every method that can be aimed at a sink, or at its items.
func callEach(ctx context.Context, s service.Service, name string, id ids) map[string]outcome {
	from, bulk, to := service.Selection{Sink: name}, dlq.Bulk{Sink: name, All: true}, service.Target{Sink: name}
	var sinks []string
	if name != "" {
		sinks = []string{name}
	}
	var export strings.Builder
	_, exportErr := s.Export(ctx, &export, from)
	return map[string]outcome{
		"Export":       {export.String(), exportErr},
		"Status":       outcomeOf(s.Status(ctx)),
		"Limits":       outcomeOf(s.Limits(ctx)),
		"List":         outcomeOf(s.List(ctx, from, 0, "")),
		"List outbox":  outcomeOf(s.List(ctx, service.Selection{Sink: name, Outbox: true}, 0, "")),
		"Count":        outcomeOf(s.Count(ctx, from)),
		"Causes":       outcomeOf(s.Causes(ctx, from)),
		"Show":         outcomeOf(s.Show(ctx, id.parked)),
		"ShowWaiting":  outcomeOf(s.ShowWaiting(ctx, id.waiting)),
		"Find":         outcomeOf(s.Find(ctx, "m1", sinks)),
		"History":      outcomeOf(s.History(ctx, outbox.ReceiptOptions{Sinks: sinks})),
		"Deliveries":   outcomeOf(s.Deliveries(ctx, sinks)),
		"Tenants":      outcomeOf(s.Tenants(ctx, name, outbox.TenantOptions{})),
		"Publish":      outcomeOf(s.Publish(ctx, to, sink.Message{})),
		"PublishBatch": outcomeOf(s.PublishBatch(ctx, to, []sink.Message{{}})),
		"Replay":       outcomeOf(s.Replay(ctx, id.parked, nil)),
		"ReplayAsync":  outcomeOf(s.ReplayAsync(ctx, id.parked, nil)),
		"Discard":      outcomeOf(s.Discard(ctx, id.parked, true)),
		"ReplayAll":    outcomeOf(s.ReplayAll(ctx, bulk)),
		"DiscardAll":   outcomeOf(s.DiscardAll(ctx, bulk)),
		"SendNow":      outcomeOf(s.SendNow(ctx, []string{id.waiting, "m1"}, sinks)),
		"Cancel":       outcomeOf(s.Cancel(ctx, []string{id.waiting, "m1"}, sinks)),
		"SendNowAll":   outcomeOf(s.SendNowAll(ctx, bulk)),
		"CancelAll":    outcomeOf(s.CancelAll(ctx, bulk)),
		"Pause":        outcomeOf(s.Pause(ctx, name, "cus")),
		"Resume":       outcomeOf(s.Resume(ctx, name, "")),
		"Erase":        outcomeOf(s.Erase(ctx, outbox.EraseOptions{Tenant: "cus", Sinks: sinks})),
		"Backup":       outcomeOf(s.Backup(ctx, io.Discard, parsec.BackupOptions{})),
		"Restore":      outcomeOf(s.Restore(ctx, strings.NewReader(""), parsec.BackupOptions{})),
		"Import":       outcomeOf(s.Import(ctx, strings.NewReader(""), dlq.CopyOptions{})),
	}
}

func TestALimitedTokenSeesAndChangesNothingOfOtherSinks(t *testing.T) {
	r, made := newScopedRig(t)
	ctx, all, limited := t.Context(), r.dial(rigToken), r.dial(limitedToken)
	payroll := func() string {
		found, err := all.Find(ctx, "m1", []string{"payroll"})
		r.check(err)
		status, err := all.Status(ctx)
		r.check(err)
		return asJSON(found.Matches) + asJSON(status.Sinks[len(status.Sinks)-1])
	}
	before := payroll()

	session := r.signIn(limitedToken)
	answers := []answer{r.get("/metrics", limitedToken), r.get("/readyz", limitedToken), r.send("gone", limitedToken, nil)}
	for _, path := range []string{"/", "/causes", "/items", "/items?sink=gone", "/find?q=m1", "/history", "/tenants", "/item?id=" + made["payroll"].parked} {
		answers = append(answers, r.page(path, "Cookie", session))
	}
	for _, a := range answers {
		if strings.Contains(a.text, "payroll") || strings.Contains(a.text, signInForm) {
			t.Errorf("got %d %s", a.status, a.text)
		}
	}
	r.expect(answers[0], 200, `parsec_dlq_depth{sink="mine"} 1`)
	r.refused(r.send("payroll", limitedToken, nil), 403, errcode.AuthDenied)

	for _, name := range []string{"payroll", "gone", ""} {
		outcomes := callEach(ctx, limited, name, made["payroll"])
		for method := range reflect.TypeFor[service.Service]().Methods() {
			if _, tried := outcomes[method.Name]; !tried {
				t.Fatalf("%s is not tried", method.Name)
			}
		}
		for method, o := range outcomes {
			if strings.Contains(o.text, "payroll") || o.err != nil && strings.Contains(o.err.Error(), "payroll") {
				t.Errorf("%s of %q told %s, %v", method, name, o.text, o.err)
			}
			refused := errors.Is(o.err, errcode.AuthDenied) || errors.Is(o.err, errcode.NotFound)
			if name == "payroll" && !refused && method != "Status" && method != "Limits" {
				t.Errorf("%s gave %s, %v", method, o.text, o.err)
			}
		}
	}
	if after := payroll(); after != before {
		t.Errorf("the other sink was\n%s\nand is\n%s", before, after)
	}
}

func TestALimitedTokenHasItsOwnSinks(t *testing.T) {
	r, made := newScopedRig(t)
	ctx, limited := t.Context(), r.dial(limitedToken)
	count, err := limited.Count(ctx, service.Selection{})
	r.check(err)
	page, err := limited.List(ctx, service.Selection{}, 0, "")
	r.check(err)
	causes, err := limited.Causes(ctx, service.Selection{})
	r.check(err)
	if count != 2 || len(page.Items) != 2 || len(causes.Causes) != 1 || causes.Causes[0].Count != 2 || len(causes.Causes[0].Sinks) != 2 {
		t.Errorf("over both its sinks: a count of %d, %d items, and %s", count, len(page.Items), asJSON(causes))
	}
	for method, o := range callEach(ctx, limited, "mine", made["mine"]) {
		if denied := errors.Is(o.err, errcode.AuthDenied); denied != (method == "Import" || method == "Backup" || method == "Restore") {
			t.Errorf("%s: %v", method, o.err)
		}
	}
	_, err = limited.Discard(ctx, made["also"].parked, false)
	r.check(err)
}

func TestALimitedTokenSeesThatSendingIsSuspended(t *testing.T) {
	var status service.Status
	status.Warnings = []string{`sink "payroll" is paused`, delivery.SuspendedWarning}
	if got := statusFor(auth.Caller{Sinks: []string{"mine"}}, status).Warnings; !reflect.DeepEqual(got, status.Warnings[1:]) {
		t.Errorf("got %q", got)
	}
}
