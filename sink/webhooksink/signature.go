package webhooksink

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/wireid"
)

const (
	idHeader        = "Webhook-Id"
	timestampHeader = "Webhook-Timestamp"
	signatureHeader = "Webhook-Signature"
)

// parseKeys decodes the signing secrets that are not empty.
func parseKeys(one string, more []string) ([][]byte, error) {
	const advice = `is not "whsec_" and then base64; make one with: echo "whsec_$(openssl rand -base64 32)"`
	var keys [][]byte
	for i, text := range append([]string{one}, more...) {
		if text == "" {
			continue
		}
		text = strings.TrimPrefix(strings.TrimSpace(text), "whsec_")
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
		switch {
		case err == nil && len(key) > 0:
			keys = append(keys, key)
		case i > 0:
			return nil, fmt.Errorf("field Secrets[%d] %s", i-1, advice)
		case strings.Contains(text, "whsec_"):
			return nil, errors.New("field Secret holds more than one; list them in Secrets")
		default:
			return nil, errors.New("field Secret " + advice)
		}
	}
	return keys, nil
}

// keyText is the part of a signing secret that must not be shown.
func keyText(key []byte) string { return base64.RawStdEncoding.EncodeToString(key) }

// stamp sets the Standard Webhooks headers. With no key to sign, those that the
// message brought stay, so that its sender's signature still verifies.
func stamp(h http.Header, m sink.Message, keys [][]byte, now time.Time) {
	// A dot in the id would make the signed text ambiguous.
	id, timestamp := wireid.Of(m.ID, "."), strconv.FormatInt(now.Unix(), 10)
	if len(keys) > 0 || h[idHeader] == nil {
		h[idHeader] = []string{id}
	}
	if len(keys) > 0 || h[timestampHeader] == nil {
		h[timestampHeader] = []string{timestamp}
	}
	if len(keys) == 0 {
		return
	}
	signatures := make([]string, len(keys))
	for i, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(m.Body)
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	h[signatureHeader] = []string{strings.Join(signatures, " ")}
}
