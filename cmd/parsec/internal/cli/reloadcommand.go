package cli

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
)

// reloadPath is where a server takes parsec reload. It answers only to the token
// of its run, so only to those who can read its data directory.
const reloadPath = "/serve/reload"

// reloadAnswer is what became of a reload.
type reloadAnswer struct {
	Sinks       []string `json:"sinks"`
	NeedRestart []string `json:"need_restart"`
	Refusal     string   `json:"refusal,omitempty"`
}

func (reloadAnswer) kind() string { return "parsec.reloaded" }

func (r reloadAnswer) table(t *table) {
	t.field("Settings", "reloaded")
	t.field("Sinks", strings.Join(r.Sinks, ", "))
	if len(r.NeedRestart) > 0 {
		t.field("Need a restart", strings.Join(r.NeedRestart, ", "))
	}
}

func (a *app) reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Have the running server reload its settings, and say whether it did",
		Long: `Do as SIGHUP does to the server that is running from the data directory, and wait for
its answer. It fails if the server refuses the settings, which then stay as they were.`,
		Example: "  parsec reload\n  parsec reload --data-dir /var/lib/parsec",
		Args:    arguments(0, 0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("server") {
				return usagef("reload finds the server by --data-dir, not --server")
			}
			if err := a.loadConfig(); err != nil {
				return err
			}
			servers, err := runningServers(a.config.DataDir, a.config.DLQ)
			if err != nil {
				return err
			}
			if len(servers) != 1 {
				return errcode.Unavailable.Errorf("reload needs one server running from %s, and found %d; name its --data-dir, or send it SIGHUP", a.config.DataDir, len(servers))
			}
			answer, err := askToReload(cmd.Context(), servers[0])
			if err != nil {
				return errcode.Unavailable.Errorf("the server at %s did not say whether it reloaded: %w; SIGHUP also reloads it", servers[0].URL, err)
			}
			if answer.Refusal != "" {
				return errcode.ConfigInvalid.Errorf("not reloaded, and the earlier settings stay: %s", answer.Refusal)
			}
			return a.print(answer)
		},
	}
}

func askToReload(ctx context.Context, server serverInfo) (answer reloadAnswer, _ error) {
	remote, err := rpc.Dial(server.URL, server.Token, server.CAFile)
	if err != nil {
		return answer, err
	}
	defer remote.Close()
	remote.Pin(server.Address)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+reloadPath, nil)
	if err != nil {
		return answer, err
	}
	request.Header.Set("Authorization", "Bearer "+server.Token)
	response, err := remote.Transport().RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, errcode.Unavailable.Errorf("it answered %s", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

// takeReloads passes parsec reload to the goroutine that waits for SIGHUP, until
// ctx ends, and every other request to next.
func (s *server) takeReloads(ctx context.Context, next http.Handler) http.Handler {
	authorization := []byte("Bearer " + s.runToken)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != reloadPath || r.Method != http.MethodPost || subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), authorization) != 1 {
			next.ServeHTTP(w, r)
			return
		}
		answer := make(chan reloadAnswer, 1)
		select {
		case s.reloads <- answer:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(<-answer) // it fails only if the command has gone
		case <-ctx.Done():
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}
