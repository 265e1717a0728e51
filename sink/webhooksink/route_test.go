package webhooksink_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/sinktest"
	"github.com/parsec/parsec/sink/webhooksink"
)

// Endpoint applies the same rule as Send, and makes no connection.
func TestAllowedHosts(t *testing.T) {
	s := open(t, webhooksink.Config{AllowedHosts: []string{"Hooks.example", "pay.example:443", "*.shop.example", "[::1]"}})
	for url, want := range map[string]bool{
		"https://hooks.example/a": true, "http://HOOKS.example:8080": true, "https://pay.example/": true,
		"https://a.b.shop.example": true, "http://[::1]:81/": true,
		"http://pay.example/": false, "https://pay.example:8443/": false, "https://shop.example": false,
		"https://myshop.example": false, "https://a.hooks.example": false, "https://hooks.example.other.example": false,
		"https://hooks.example@other.example": false, "https://other.example/hooks.example": false,
		"https://hoo\u212as.example": false, "http://[::2%25.shop.example]/": false, "ftp://hooks.example": false, "": false,
	} {
		if got := s.Endpoint(t.Context(), to(url)) != ""; got != want {
			t.Errorf("%q allowed: %t", url, got)
		}
	}
}

func TestRecipientURLNeedsAListedHost(t *testing.T) {
	home, other := listen(t, nil), listen(t, nil)
	fixed := open(t, webhooksink.Config{URL: home.URL})
	routed := open(t, webhooksink.Config{AllowedHosts: []string{home.host()}})
	if fixed.Routes() || !routed.Routes() {
		t.Errorf("Routes: %t with a URL, %t with hosts", fixed.Routes(), routed.Routes())
	}
	sinktest.WantFailure(t, fixed.Send(t.Context(), to(other.URL)), true, "allowed hosts")
	sinktest.WantFailure(t, routed.Send(t.Context(), to(other.URL)), true, "allowed hosts")
	sinktest.WantFailure(t, routed.Send(t.Context(), sink.Message{}), true, "no recipient.url")
	home.requests(t, 0)
	other.requests(t, 0)
}

func TestCredentialsStayWithTheConfiguredURL(t *testing.T) {
	home, other := listen(t, nil), listen(t, nil)
	cfg := webhooksink.Config{
		URL: home.URL, Secret: signingSecret, AllowedHosts: []string{"127.0.0.1"},
		Headers: map[string]string{"X-Api-Key": "ours", "X-Shop": "north"},
	}
	s := open(t, cfg)
	sinktest.Deliver(t, s, to(home.URL+"/refunds"))
	sinktest.Deliver(t, s, to(other.URL))
	cfg.URL = ""
	sinktest.Deliver(t, open(t, cfg), to(other.URL))
	got := append(home.requests(t, 1), other.requests(t, 2)...)
	for i, want := range []string{"ours", "", "ours"} {
		verify(t, signingSecret, got[i])
		if got[i].Header.Get("X-Api-Key") != want || got[i].Header.Get("X-Shop") != "north" {
			t.Errorf("request %d has %v, want the key %q", i, got[i].Header, want)
		}
	}
}

func TestAUserInRecipientURLCannotReplaceTheConfiguredAuthorization(t *testing.T) {
	rc := listen(t, nil)
	s := open(t, webhooksink.Config{AllowedHosts: []string{rc.host()}, Headers: map[string]string{"Authorization": "Bearer ours"}})
	sinktest.Deliver(t, s, to("http://ada:pw@"+rc.host()))
	if got := rc.requests(t, 1)[0].Header.Get("Authorization"); got != "Bearer ours" {
		t.Errorf("Authorization is %q", got)
	}
}

func TestCredentialsAreNotSentInTheClearToAChosenURL(t *testing.T) {
	s := open(t, webhooksink.Config{AllowedHosts: []string{"hooks.invalid"}, Headers: map[string]string{"X-Api-Key": "ours"}})
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // nothing is dialled, whatever the sink decides
	sinktest.WantFailure(t, s.Send(ctx, to("http://hooks.invalid/")), true, "unencrypted")
}

func TestResolveIsAskedEachTime(t *testing.T) {
	first, second := listen(t, nil), listen(t, nil)
	var endpoint webhooksink.Endpoint
	var failure error
	s := open(t, webhooksink.Config{Secret: signingSecret, AllowedNetworks: loopback, Resolve: func(context.Context, sink.Message) (webhooksink.Endpoint, error) {
		return endpoint, failure
	}})
	endpoint = webhooksink.Endpoint{URL: first.URL}
	sinktest.Deliver(t, s, sink.Message{})
	key := s.Endpoint(t.Context(), sink.Message{})
	endpoint = webhooksink.Endpoint{URL: second.URL, Secret: otherSecret}
	sinktest.Deliver(t, s, to(first.URL))
	verify(t, signingSecret, first.requests(t, 1)[0])
	verify(t, otherSecret, second.requests(t, 1)[0])
	if !s.Routes() || key == s.Endpoint(t.Context(), sink.Message{}) {
		t.Error("two endpoints share a key")
	}

	endpoint.Secret = "!"
	sinktest.WantFailure(t, s.Send(t.Context(), sink.Message{}), true, "Secret")
	endpoint = webhooksink.Endpoint{}
	sinktest.WantFailure(t, s.Send(t.Context(), sink.Message{}), true, "URL")
	failure = io.EOF
	sinktest.WantFailure(t, s.Send(t.Context(), sink.Message{}), false, "webhook send: resolve: EOF")
	failure = sink.Terminal(errors.New("no such customer"))
	sinktest.WantFailure(t, s.Send(t.Context(), sink.Message{}), true, "no such customer")
}

func TestEndpointSurvivesAPanicInResolve(t *testing.T) {
	s := open(t, webhooksink.Config{Resolve: func(context.Context, sink.Message) (webhooksink.Endpoint, error) { panic("boom") }})
	if key := s.Endpoint(t.Context(), sink.Message{}); key != "" {
		t.Errorf("key %q", key)
	}
}

func TestAPrivateAddressNeedsAllowedNetworks(t *testing.T) {
	rc := listen(t, nil)
	_, port, _ := net.SplitHostPort(rc.host())
	resolving := func(host string) webhooksink.Config {
		return webhooksink.Config{Resolve: func(context.Context, sink.Message) (webhooksink.Endpoint, error) {
			return webhooksink.Endpoint{URL: "http://" + net.JoinHostPort(host, port)}, nil
		}}
	}
	for i, cfg := range []webhooksink.Config{resolving("127.0.0.1"), resolving("::ffff:127.0.0.1"), {AllowedHosts: []string{"*.0.0.1"}}} {
		cfg.AllowedNetworks = []string{"10.0.0.0/8"}
		sinktest.WantFailure(t, open(t, cfg).Send(t.Context(), to(rc.URL)), true, "allowed_networks")
		rc.requests(t, i)
		cfg.AllowedNetworks = loopback
		sinktest.Deliver(t, open(t, cfg), to(rc.URL))
	}
	sinktest.WantFailure(t, open(t, resolving("localhost")).Send(t.Context(), sink.Message{}), true, "allowed_networks")
	sinktest.Deliver(t, open(t, webhooksink.Config{AllowedHosts: []string{"*.0.0.1", "127.0.0.1"}}), to(rc.URL))
	sinktest.Deliver(t, open(t, webhooksink.Config{URL: rc.URL, AllowedHosts: []string{"*.0.0.1"}}), to(rc.URL+"/other"))
}

func TestTraitsSurviveWrap(t *testing.T) {
	rc := listen(t, nil)
	for routes, cfg := range map[bool]webhooksink.Config{false: {URL: rc.URL}, true: {URL: rc.URL, AllowedHosts: []string{"a.example"}}} {
		inner, calls := open(t, cfg), 0
		s := sink.Wrap(inner, func(ctx context.Context, m sink.Message) error { calls++; return inner.Send(ctx, m) })
		labelled := sink.Message{Recipient: map[string]string{"customer": "cus_1", "endpoint": "ep_1"}}
		sinktest.Deliver(t, s, labelled)
		router, traits := s.(sink.Router), sink.TraitsOf(s)
		if calls != 1 || s.Name() != "hook" || router.Routes() != routes || router.Endpoint(t.Context(), labelled) != rc.URL ||
			traits.OneAddress == routes || traits.Check(labelled) != nil || !s.(interface{ SendsID() bool }).SendsID() {
			t.Errorf("routes %t: %d calls, traits %+v", routes, calls, traits)
		}
		for want, m := range map[string]sink.Message{
			"allowed hosts":         to("https://b.example/hunter22"),
			"recipient.URL":         {Recipient: map[string]string{"URL": "https://a.example/hunter22"}},
			"recipient.webhook_url": {Recipient: map[string]string{"webhook_url": "https://a.example/hunter22"}},
			"header":                {Headers: map[string]string{"A": "hunter22\nb"}},
		} {
			if err := traits.Check(m); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter22") {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}
