package webhooksink

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/parsec/parsec/internal/connheader"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
)

const contentType = "Content-Type"

// checkHeader refuses a header that cannot be sent.
func checkHeader(name, value string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		// A whole "Name: value" line may have been given as the name.
		if before, _, found := strings.Cut(name, ":"); found {
			name = before + ":" + secret.Mask
		}
		return fmt.Errorf("%.64q is not a valid header name", name)
	}
	if !httpguts.ValidHeaderFieldValue(strings.TrimSpace(value)) {
		return fmt.Errorf("the value of header %.64q holds a line break or control character", name)
	}
	return nil
}

func checkHeaders(headers map[string]string) error {
	for name, value := range headers {
		if err := checkHeader(name, value); err != nil {
			return err
		}
	}
	return nil
}

// toHeader takes headers that have passed checkHeaders.
func toHeader(headers map[string]string) http.Header {
	h := make(http.Header, len(headers))
	for name, value := range headers {
		h.Add(name, strings.TrimSpace(value))
	}
	return h
}

func (s *Sink) configureHeaders(headers map[string]string) error {
	if err := checkHeaders(headers); err != nil {
		return err
	}
	s.headers, s.public = toHeader(headers), http.Header{}
	for name, values := range s.headers {
		switch {
		case connheader.Is(name), name == idHeader, name == timestampHeader, name == signatureHeader:
			return fmt.Errorf("%s is set by the sink itself; remove it", name)
		case len(values) > 1:
			return fmt.Errorf("%s is given twice, in different letter case", name)
		case !secret.IsHeader(name):
			s.public[name] = values
		}
		// A credential can go by any name, so all but the plainly harmless values are masked.
		if name != contentType && name != "Accept" && name != "User-Agent" {
			s.secrets = append(s.secrets, secret.InValue(values[0])...)
		}
	}
	return nil
}

// header merges the message's headers with the configured ones.
func (s *Sink) header(m sink.Message, to target) (http.Header, error) {
	if err := checkHeaders(m.Headers); err != nil {
		return nil, err
	}
	configured, err := s.configuredFor(to)
	if err != nil {
		return nil, err
	}
	h := toHeader(m.Headers)
	for name, values := range h {
		if connheader.Is(name) {
			delete(h, name)
		}
		slices.Sort(values) // names that differ only in case give the same request each time
	}
	if to.url.User != nil {
		delete(h, "Authorization") // the URL's user signs in, unless a configured header does
	}
	own := h[contentType]
	maps.Copy(h, configured)
	if own != nil {
		h[contentType] = own
	} else if h[contentType] == nil {
		h[contentType] = []string{"application/json"}
	}
	return h, nil
}

// configuredFor returns the configured headers that to may see.
func (s *Sink) configuredFor(to target) (http.Header, error) {
	if s.home.url != nil {
		if !sameOrigin(s.home.url, to.url) {
			return s.public, nil
		}
		return s.headers, nil
	}
	if len(s.public) < len(s.headers) && to.url.Scheme != "https" && !secret.IsLoopback(to.url.Hostname()) {
		return nil, fmt.Errorf("the sink's credentials would reach %s unencrypted; use an https URL", to.url.Host)
	}
	return s.headers, nil
}
