package admin

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
)

const backupPrefix = "/" + parsecv1connect.BackupServiceName + "/"

func (l *limited) Backup(ctx context.Context, w io.Writer, opts parsec.BackupOptions) (parsec.BackupContents, error) {
	return asRun(ctx, l.runs, owner{}, func(ctx context.Context) (parsec.BackupContents, error) { return l.Service.Backup(ctx, w, opts) })
}

// As with export and import, curl can have a backup as plain JSON Lines, and send one.

func (h *rpcHandler) plainBackup(w http.ResponseWriter, r *http.Request) {
	out := &startedWriter{Writer: w}
	_, err := io.Copy(io.Discard, r.Body) // or its deadline would end the call
	if err == nil {
		w.Header().Set("Content-Type", "application/jsonl")
		_, err = h.svc.Backup(r.Context(), out, parsec.BackupOptions{})
	}
	if err != nil && out.started {
		panic(http.ErrAbortHandler) // a cut backup must not look whole
	} else if err != nil {
		refuse(w, r, err)
	}
}

func (h *rpcHandler) plainRestore(w http.ResponseWriter, r *http.Request) {
	contents, err := h.svc.Restore(r.Context(), r.Body, parsec.BackupOptions{})
	if err != nil {
		refuse(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(contents) // it fails only if the client has gone
}
