package admin

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	pb "github.com/parsec/parsec/proto/parsec/v1"
)

// Curl cannot frame a stream, so export and import also take plain JSON Lines.

func (h *rpcHandler) plainExport(w http.ResponseWriter, r *http.Request) {
	from, err := readSelection(r.Body)
	out := &startedWriter{Writer: w}
	if err == nil {
		w.Header().Set("Content-Type", "application/jsonl")
		_, err = h.svc.Export(r.Context(), out, from)
	}
	if err != nil && out.started {
		panic(http.ErrAbortHandler) // a cut export must not look whole
	} else if err != nil {
		refuse(w, r, err)
	}
}

func readSelection(body io.Reader) (service.Selection, error) {
	var in pb.Selection
	text, err := io.ReadAll(body)
	if err == nil {
		err = rpc.DecodeJSON(text, &in)
	}
	if err != nil {
		return service.Selection{}, err
	}
	return rpc.SelectionFromWire(&in)
}

type startedWriter struct {
	io.Writer
	started bool
}

func (w *startedWriter) Write(p []byte) (int, error) {
	w.started = true
	return w.Writer.Write(p)
}

func (h *rpcHandler) plainImport(w http.ResponseWriter, r *http.Request) {
	var copied dlq.Copied
	opts, err := copyOptions(r.URL.RawQuery)
	if err == nil {
		copied, err = h.svc.Import(r.Context(), r.Body, opts)
	}
	if err != nil {
		refuse(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(copied) // it fails only if the client has gone
}

func copyOptions(rawQuery string) (opts dlq.CopyOptions, _ error) {
	values, err := url.ParseQuery(rawQuery)
	for name := range values {
		option := map[string]*bool{"merge": &opts.Merge, "dry_run": &opts.DryRun}[name]
		if option == nil {
			err = strconv.ErrSyntax
		} else if err == nil {
			*option, err = strconv.ParseBool(values.Get(name))
		}
	}
	if err != nil {
		return opts, errcode.InvalidArgument.Errorf("the query is %.100q; an import takes only merge=true and dry_run=true", rawQuery)
	}
	return opts, nil
}
