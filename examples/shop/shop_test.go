package main

import (
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

func TestOrderSurvivesAClosedWarehouse(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	store, ended := "bolt:"+filepath.Join(t.TempDir(), "shop.db"), make(chan error, 1)
	go func() { ended <- serve(t.Context(), listener, store, "test-token") }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})

	base := "http://" + listener.Addr().String()
	jar, _ := cookiejar.New(nil)
	client := &http.Client{Jar: jar, Timeout: time.Minute}
	read := func(res *http.Response, err error) string {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		page, err := io.ReadAll(res.Body)
		if err != nil || res.StatusCode != http.StatusOK {
			t.Fatalf("%s: %s, %v\n%s", res.Request.URL, res.Status, err, page)
		}
		return string(page)
	}
	post := func(path string, form url.Values) { t.Helper(); read(client.PostForm(base+path, form)) }
	await := func(path, pattern string) string {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			if match := regexp.MustCompile(pattern).FindString(read(client.Get(base + path))); match != "" {
				return match
			}
		}
		t.Fatalf("%s never showed %s", path, pattern)
		return ""
	}

	post("/orders", url.Values{"product": {"Blue mug"}})
	await("/", "<li>Blue mug")

	post("/warehouse/door", nil)
	post("/orders", url.Values{"product": {"Red teapot"}})
	post("/admin/sign-in", url.Values{"token": {"test-token"}})
	parked := await("/admin/items?sink=warehouse", `\?id=[\d-]+`)
	await("/admin/item"+parked, "closed for stocktaking")

	post("/warehouse/door", nil)
	post("/admin/replay"+parked, nil)
	await("/", "<li>Red teapot")
	await("/admin/items?sink=warehouse", "No dead letters")
}
