package conformance

import "testing"

// Check runs the named case and returns what it found wrong.
func Check(t *testing.T, h Harness, name string) error {
	t.Helper()
	for _, c := range allCases() {
		if c.name == name {
			return c.check(t, h)
		}
	}
	t.Fatalf("there is no case %q", name)
	return nil
}
