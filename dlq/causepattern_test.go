package dlq

import "testing"

// Each group is one fault. Its texts must share a pattern that no other group has.
var faults = [][]string{
	{"webhook send: 503 Service Unavailable: request 7f3a9c", "webhook send: 503 Service Unavailable: request deadbeef", "webhook send: 503 Service Unavailable: request 401"},
	{"webhook send: 401 Unauthorized: request 88"},
	{"dial tcp 10.0.0.7:443: connect: connection refused", "dial tcp [::1]:53124: connect: connection refused", "dial tcp api.example.com:80: connect: connection refused", "dial tcp localhost:8080: connect: connection refused", "dial tcp [fe80::a:b]:443: connect: connection refused"},
	{"read tcp 127.0.0.1:50412->127.0.0.1:443: i/o timeout", "read tcp 10.1.1.1:404->10.2.2.2:8080: i/o timeout"},
	{"smtp send: 550 5.1.1 <ada@example.com> unknown", "smtp send: 550 5.1.1 <bob.b+x@mail.example.org> unknown"},
	{"smtp send: 550 5.7.1 <ada@example.com> unknown"},
	{"smtp send: 451-4.3.0 try later"},
	{"smtp send: 452-4.3.0 try later"},
	{"order 7 not found", "order 404 not found", "order 503 not found", "order ord_9Kx2 not found", "order 3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab not found", "order msg_ABCDEFGHIJKLMNOPQRSTUVWXYZ not found", "order ch_aBxYkLqRtZ not found"},
	{"gateway said 401"},
	{"gateway said 503"},
	{"shipment 404: status 500", "shipment 12: status 500"},
	{"shipment 404: status 502"},
	{"expired at 2027-01-01T10:00:00Z, after 350 ms", "expired at Fri, 01 Jan 2027 10:00:00, after 12 ms"},
	{`Post "https://a.example/hooks/1": EOF`, `Post "https://b.example:8443/x/abc": EOF`},
	{"declined: error code 1001"},
	{"declined: error code 1002"},
	{"declined: CARD_EXPIRED"},
	{"declined: InsufficientFundsException"},
	{"declined: InvalidParameterValue"},
	{"HTTP 500 for /orders/1", "HTTP 500 for /orders/404"},
}

func TestOneFaultIsOnePattern(t *testing.T) {
	owner := map[string]string{}
	for _, texts := range faults {
		first := string(appendPattern(nil, texts[0]))
		if other, taken := owner[first]; taken {
			t.Errorf("%q and %q are both %q", texts[0], other, first)
		}
		owner[first] = texts[0]
		for _, text := range texts[1:] {
			if got := string(appendPattern(nil, text)); got != first {
				t.Errorf("%q is %q, but %q is %q", texts[0], first, text, got)
			}
		}
	}
}

func FuzzAppend(f *testing.F) {
	for _, texts := range faults {
		f.Add(texts[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := appendPattern(nil, text); len(got) > len(text) {
			t.Errorf("%q grew to %q", text, got)
		}
	})
}
