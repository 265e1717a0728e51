package cli

import (
	"crypto/subtle"
	"net/http"
)

// acceptRunToken lets a request with runToken act as the management token.
// Commands read runToken from the data directory, so a copy of that directory
// opens nothing once this server has stopped.
func acceptRunToken(next http.Handler, runToken, managementToken string) http.Handler {
	want := []byte("Bearer " + runToken)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), want) == 1 {
			r = r.Clone(r.Context())
			r.Header.Set("Authorization", "Bearer "+managementToken)
		}
		next.ServeHTTP(w, r)
	})
}
