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

// add puts a header in h, unless it cannot be sent.
func add(h http.Header, name, value string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		// A whole "Name: value" line may have been given as the name.
		if before, _, found := strings.Cut(name, ":"); found {
			name = before + ":" + secret.Mask
		}
		return fmt.Errorf("%.64q is not a valid header name", name)
	}
	if value = strings.TrimSpace(value); !httpguts.ValidHeaderFieldValue(value) {
		return fmt.Errorf("the value of header %.64q holds a line break or control character", name)
	}
	name = http.CanonicalHeaderKey(name)
	h[name] = append(h[name], value)
	return nil
}

func (s *Sink) configureHeaders(headers map[string]string) error {
	s.headers, s.public = http.Header{}, http.Header{}
	for name, value := range headers {
		if err := add(s.headers, name, value); err != nil {
			return err
		}
	}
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

// messageHeader returns the headers of m that are passed on.
func messageHeader(m sink.Message) (http.Header, error) {
	h := make(http.Header, len(m.Headers))
	for name, value := range m.Headers {
		if err := add(h, name, value); err != nil {
			return nil, err
		}
	}
	for name, values := range h {
		if connheader.Is(name) {
			delete(h, name)
		}
		slices.Sort(values) // names that differ only in case give the same request each time
	}
	return h, nil
}

// header merges the message's headers with the configured ones.
func (s *Sink) header(m sink.Message, to target) (http.Header, error) {
	h, err := messageHeader(m)
	if err != nil {
		return nil, err
	}
	configured, err := s.configuredFor(to)
	if err != nil {
		return nil, err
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
