package main

import (
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"testing"
	"time"

	"github.com/parsec/parsec/test/testserver"
)

func TestEachCustomerGetsItsCommittedEventsInOrder(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	database, ended := testserver.OwnPostgres(t).URL, make(chan error, 1)
	go func() { ended <- serve(t.Context(), listener, database, "test-token") }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})

	base := "http://" + listener.Addr().String()
	jar, _ := cookiejar.New(nil)
	client := &http.Client{Jar: jar, Timeout: time.Minute}
	// ask posts a form, or gets the page if there is none.
	ask := func(path string, form url.Values, status int) string {
		t.Helper()
		get := func(address string, _ url.Values) (*http.Response, error) { return client.Get(address) }
		if form != nil {
			get = client.PostForm
		}
		res, err := get(base+path, form)
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		page, err := io.ReadAll(res.Body)
		if err != nil || res.StatusCode != status {
			t.Fatalf("%s: %s, %v\n%s", path, res.Status, err, page)
		}
		return string(page)
	}
	await := func(path, pattern string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			if page := ask(path, nil, http.StatusOK); regexp.MustCompile(pattern).MatchString(page) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("%s never showed %s:\n%s", path, pattern, page)
			}
		}
	}
	const mug, teapot = "<ol><li>order.placed: Mug</li><li>order.paid: Mug</li></ol>", "<ol><li>order.placed: Teapot</li><li>order.paid: Teapot</li></ol>"

	ask("/customers/globex/hook", url.Values{}, http.StatusUnauthorized)
	ask("/customers/acme/toggle", url.Values{}, http.StatusOK)
	ask("/orders", url.Values{"customer": {"acme"}, "product": {"Mug"}}, http.StatusOK)
	ask("/orders", url.Values{"customer": {"globex"}, "product": {"Vase"}, "declined": {"on"}}, http.StatusPaymentRequired)
	ask("/orders", url.Values{"customer": {"globex"}, "product": {"Teapot"}}, http.StatusOK)
	await("/", "(?s)acme has.*<ol></ol>.*globex has.*"+teapot)

	ask("/admin/sign-in", url.Values{"token": {"test-token"}}, http.StatusOK)
	await("/admin/", "hooks")

	ask("/customers/acme/toggle", url.Values{}, http.StatusOK)
	await("/", "(?s)acme has.*"+mug+".*globex has.*"+teapot)
}
