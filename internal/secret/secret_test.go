package secret_test

import (
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/secret"
)

func TestIsHeader(t *testing.T) {
	for want, names := range map[bool][]string{
		true:  {"Authorization", "proxy-authorization", "COOKIE", "X-Api-Key", "x_auth", "X-Hub-Signature-256", "ApiKey", "X-AppKey", "X-PrivateKey", "x-licensekey", "X-OAuth", "X-AuthCode", "X-Pwd", "X-Amz-Security-Token"},
		false: {"Content-Type", "Idempotency-Key", "X-Author", "Keyboard", "traceparent", ""},
	} {
		for _, name := range names {
			if secret.IsHeader(name) != want {
				t.Errorf("IsHeader(%q) = %t", name, !want)
			}
		}
	}
}

func TestURLKeepsOnlySchemeAndHost(t *testing.T) {
	for raw, want := range map[string]string{
		"https://ada:pw@example.com:8443/a/b?t=1#f": "https://example.com:8443/***",
		"example.com/token":                         "***",
		"https://example.com/%zz":                   "***",
	} {
		if got := secret.URL(raw); got != want {
			t.Errorf("URL(%q) = %q, want %q", raw, got, want)
		}
	}
}

func TestScrub(t *testing.T) {
	inURL := secret.InURL("https://ada:hunter22@example.com/services/T01/abcdefghijklmnop?token=short1&page=first")
	inHeaders := secret.InHeaders(map[string]string{"Authorization": " Bearer  tok-123\n", "Cookie": "a=crumb1; b=crumb2", "Accept": "text/html"})
	odd := []string{`a/b+c&"d`}
	for _, c := range []struct {
		secrets    []string
		text, want string
	}{
		{inURL, "POST /services/T01/abcdefghijklmnop failed", "POST *** failed"},
		{inURL, `{"path":"\/services\/T01\/abcdefghijklmnop"}`, `{"path":"***"}`},
		{inURL, "abcdefghijklmnop, short1, hunter22", "***, ***, ***"},
		{inURL, "Basic YWRhOmh1bnRlcjIy", "Basic ***"},
		{inURL, "example.com: first of its services", "example.com: *** of its services"},
		{secret.InURL("https://example.com/?a=x+y%2Fz;1&b=1"), "x y/z;1 x+y/z;1", "*** ***"},
		{secret.InURL("https://example.com/?v=1;token=tok123"), "bad tok123", "bad ***"},
		{secret.InURL("https://example.com/hook;jsessionid=tok123"), "bad tok123", "bad ***"},
		{secret.InURL("https://example.com/?auth=Bearer%20tok123"), "bad tok123", "bad ***"},
		{secret.InValue("Basic YWRhOmh1bnRlcjIy"), "ada has hunter22", "ada has ***"},
		{secret.InValue(`Token token="tok 123", nonce=abc123`), "tok 123 or abc123", "*** or ***"},
		{secret.InValue("APIAuth 17:c2lnbg=="), "c2lnbg==", "***"},
		{odd, `a&#x2F;b&plus;c&#38;&quot;d a\u002Fb\u002Bc\u0026\u0022d a\\\/b+c&\\\"d a%252fb%252bc%2526%2522d a/b+c\u0026amp;\u0026#34;d`, "*** *** *** *** ***"},
		{[]string{"pä😀%41"}, `\n"p\u00e4\ud83d\ude00%41" &lt;`, `\n"***" &lt;`},
		{[]string{"abcdef", "defghi"}, "abcdefghi", "***"},
		{secret.InURL("https://sk_live:@example.com"), "bad key sk_live", "bad key ***"},
		{secret.InURL("not a URL"), "got not a URL", "got ***"},
		{inHeaders, "tok-123 crumb1 crumb2 text/html", "*** *** *** text/html"},
		{odd, `a/b+c&"d a/b+c\u0026\"d a/b+c&\"d a\/b+c&\"d a/b+c&amp;&#34;d a%2Fb%2Bc%26%22d`, "*** *** *** *** *** ***"},
		{[]string{"abcd", "abcdefgh"}, "abcdefgh", "***"},
		{[]string{"", "e"}, "text", "text"},
	} {
		if got := secret.Scrub(c.text, c.secrets); got != c.want {
			t.Errorf("Scrub(%q) = %q, want %q", c.text, got, c.want)
		}
	}
}

func FuzzScrub(f *testing.F) {
	f.Add(`\u00e4 &amp;&x; %4`, `a/b&"é`, `\ud83d\`)
	f.Fuzz(func(t *testing.T, before, hidden, after string) {
		if len(hidden) < 4 || !utf8.ValidString(hidden) || strings.Contains(hidden, "*") {
			t.Skip()
		}
		quoted, _ := json.Marshal(hidden)
		for _, spelling := range []string{hidden, string(quoted), html.EscapeString(hidden), url.QueryEscape(hidden)} {
			if got := secret.Scrub(before+"  "+spelling+after, []string{hidden}); !strings.Contains(got, secret.Mask) || strings.Contains(got, hidden) {
				t.Errorf("%q as %q: %q", hidden, spelling, got)
			}
		}
	})
}

func TestExcerpt(t *testing.T) {
	pad := strings.Repeat("é", 124)
	for text, want := range map[string]string{
		" a\r\n\tb\x1b[2J\u202ec\xff ":         "a b [2J c\ufffd",
		pad + "hunter22-and-more":              pad + "***-a…",
		strings.Repeat(" ", 2044) + "hunter22": "***",
	} {
		if got := secret.Excerpt(text, []string{"hunter22"}); got != want {
			t.Errorf("Excerpt(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestRewordKeepsTheCause(t *testing.T) {
	if err := secret.Reword(io.EOF, "masked"); err.Error() != "masked" || !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the new text matching EOF", err)
	}
}

func TestIsLoopback(t *testing.T) {
	for host, want := range map[string]bool{"LocalHost": true, "127.0.0.2": true, "::1": true, "localhost.example.com": false, "192.0.2.1": false, "": false} {
		if secret.IsLoopback(host) != want {
			t.Errorf("IsLoopback(%q) = %t", host, !want)
		}
	}
}
