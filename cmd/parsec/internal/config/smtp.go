package config

import (
	"crypto/tls"
	"math"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/smtpsink"
)

// smtp adds the keys of a mail sink to known.
func smtp(known fields) builder {
	var cfg smtpsink.Config
	known["host"], known["port"] = text(&cfg.Host), count(&cfg.Port, math.MaxUint16)
	known["tls"], known["timeout"] = choice(&cfg.TLS, "starttls", "implicit", "none"), duration(&cfg.Timeout)
	known["username"], known["password"] = text(&cfg.Username), text(&cfg.Password)
	known["from"], known["hello"] = text(&cfg.From), text(&cfg.Hello)
	return func(name string, trust *tls.Config) (sink.Sink, error) {
		cfg.TLSConfig = trust
		return smtpsink.New(name, cfg)
	}
}
