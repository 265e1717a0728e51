package manual_test

import (
	"strings"
	"testing"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
)

func TestConfigSamplesLoad(t *testing.T) {
	variable := func(name string) (string, bool) {
		switch {
		case strings.Contains(name, "URL"):
			return "https://example.com/hook", true
		case strings.Contains(name, "SECRET"):
			return "whsec_" + strings.Repeat("abcd", 8), true
		}
		return "value-of-the-variable-" + name, true
	}
	for _, b := range root.Samples(t, "yaml", root.Pages(t)...) {
		if strings.HasPrefix(b.Text, "scrape_configs:") { // Prometheus's own
			continue
		}
		if _, err := config.Parse("parsec.yaml", []byte(b.Text), variable); err != nil {
			t.Errorf("%s: %v", b, err)
		}
	}
}
