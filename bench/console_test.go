package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"testing"
)

// console times each page as a browser gets it, without its style sheet and script.
func (r *routes) console(b *testing.B, s *scope) {
	r.served.fill(r.size)
	id, base := r.served.sample(1)[0], "http://"+r.address+"/"
	client := &http.Client{Jar: must(cookiejar.New(nil)), Transport: &http.Transport{}}
	s.Cleanup(client.CloseIdleConnections)
	check(must(client.PostForm(base+"sign-in", url.Values{"token": {token}})).Body.Close())

	for _, page := range []struct {
		name, path, shows string
		calls             int
	}{
		{"overview", "", topic, 100},
		{"list", "items?sink=" + topic, "item?id=", 100},
		{"item", "item?id=" + id, "Order ", 100},
		{"causes", "causes", "connection reset by peer", 20},
		{"search", "items?sink=" + topic + "&search=zebra", "zebra", 20},
	} {
		sub(b, page.name, func(b *testing.B, _ *scope) {
			m := samples{load: load{calls: rounds * scaledCalls(page.calls), op: func(int) {
				response := must(client.Get(base + page.path))
				defer response.Body.Close()
				expect("status", response.StatusCode, http.StatusOK)
				expect("pages that show "+page.shows, one(bytes.Contains(must(io.ReadAll(response.Body)), []byte(page.shows))), 1)
			}}}
			m.round()
			b.ReportMetric(percentile(m.latencies, 50), "p50-µs")
			b.ReportMetric(percentile(m.latencies, 99), "p99-µs")
		})
	}
}
