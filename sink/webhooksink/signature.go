package webhooksink

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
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

// parseKey decodes a signing secret. An empty one gives no key.
func parseKey(text string) ([]byte, error) {
	if text == "" {
		return nil, nil
	}
	text = strings.TrimPrefix(strings.TrimSpace(text), "whsec_")
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil || len(key) == 0 {
		return nil, errors.New(`is not "whsec_" and then base64; make one with: echo "whsec_$(openssl rand -base64 32)"`)
	}
	return key, nil
}

// keyText is the part of a signing secret that must not be shown.
func keyText(key []byte) string { return base64.RawStdEncoding.EncodeToString(key) }

// stamp sets the Standard Webhooks headers.
func stamp(h http.Header, m sink.Message, key []byte, now time.Time) {
	// A dot in the id would make the signed text ambiguous.
	id, timestamp := wireid.Of(m.ID, "."), strconv.FormatInt(now.Unix(), 10)
	h[idHeader], h[timestampHeader] = []string{id}, []string{timestamp}
	if key == nil {
		return
	}
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(m.Body)
	h[signatureHeader] = []string{"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))}
}
