package tenant_test

import (
	"strings"
	"testing"

	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/sink"
)

type recipient = map[string]string

func TestATenantIsTheSendersOrTheHostOrTheRecipient(t *testing.T) {
	for _, c := range []struct {
		message sink.Message
		routes  bool
		want    string
	}{
		{sink.Message{Tenant: "Cus 1", Recipient: recipient{"url": "https://a.example/x"}}, true, "Cus 1"},
		{sink.Message{Recipient: recipient{"url": "https://user:pw@A.example:8443/s3cret?k=v"}}, false, "a.example:8443"},
		{sink.Message{Recipient: recipient{"region": "eu", "customer": "cus_42"}}, true, "customer=cus_42,region=eu"},
		{sink.Message{Recipient: recipient{"customer": "cus_42"}}, false, ""},
		{sink.Message{}, true, ""},
	} {
		if got := tenant.Of(&c.message, c.routes); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.message, got, c.want)
		}
	}
}

func TestNamesMadeFromRecipientsDifferAndShowNoSecret(t *testing.T) {
	seen := map[string]bool{}
	for _, r := range []recipient{
		{"customer": "a", "token": "s3cret1"},
		{"customer": "a", "token": "s3cret2"},
		{"hook": "https://a.example/s3cret"},
		{"a": "1", "b": "2"},
		{"a": "1,b=2"},
		{"a": "\xff"},
		{"a": strings.Repeat("x", 64), "b": strings.Repeat("x", 64), "c": strings.Repeat("x", 64), "d": strings.Repeat("x", 64)},
	} {
		name := tenant.Of(&sink.Message{Recipient: r}, true)
		if seen[name] || strings.Contains(name, "s3cret") || tenant.Check("tenant", name) != nil {
			t.Errorf("%q is named %q", r, name)
		}
		seen[name] = true
	}
}
