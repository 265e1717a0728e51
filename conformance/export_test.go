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

// CheckOutbox is Check for the outbox's cases.
func CheckOutbox(t *testing.T, h OutboxHarness, name string) error {
	t.Helper()
	for _, c := range allOutboxCases() {
		if c.name == name {
			return c.check(t, h)
		}
	}
	t.Fatalf("there is no case %q", name)
	return nil
}
