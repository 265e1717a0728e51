package cli

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyTheRunsTokenReloads(t *testing.T) {
	s := &server{runToken: "of-this-run", reloads: make(chan chan<- reloadAnswer)}
	go func() { <-s.reloads <- reloadAnswer{} }()
	handler := s.takeReloads(t.Context(), http.NotFoundHandler())
	for _, c := range []struct {
		method, authorization string
		want                  int
	}{
		{http.MethodPost, "", http.StatusNotFound},
		{http.MethodPost, "Bearer another", http.StatusNotFound},
		{http.MethodGet, "Bearer of-this-run", http.StatusNotFound},
		{http.MethodPost, "Bearer of-this-run", http.StatusOK},
	} {
		request, answer := httptest.NewRequest(c.method, reloadPath, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", c.authorization)
		if handler.ServeHTTP(answer, request); answer.Code != c.want {
			t.Fatalf("%s with %q got %d, want %d", c.method, c.authorization, answer.Code, c.want)
		}
	}
}
