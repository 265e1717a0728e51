package when_test

import (
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/internal/when"
)

var now = time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)

func TestSpellings(t *testing.T) {
	for want, texts := range map[string][]string{
		"2027-01-31T00:00:00Z": {"2027-01-31", " 2027/1/31 ", "20270131", "31/01/2027", "1/31/2027", "31.01.2027", "31 jan 2027", "31-JAN-2027", "January 31, 2027"},
		"2027-02-02T00:00:00Z": {"02/02/2027"},
		"2027-01-31T14:30:00Z": {
			"2027-01-31T14:30:00Z", "2027-01-31t14:30:00z", "2027-01-31 14:30", "2027-01-31 14:30:00 UTC", "2027-01-31T15:30+01:00",
			"2027-01-31 09:30:00-05", "2027-01-31 20:00:00 +0530", "Jan 31, 2027 2:30 pm", "Sun, 31 Jan 2027 14:30:00 GMT", "2027-01-31 14:30:00 +0000 UTC",
		},
		"2027-01-31T14:30:00.25Z": {"2027-01-31 14:30:00.25", "2027-01-31T14:30:00,25Z"},
		"2027-03-10T10:00:00Z":    {"2h", "2H", "120m", "2h ago", "1h 60m"},
		"2027-03-02T00:00:00Z":    {"1w1d12h", "8d12h"},
	} {
		for _, text := range texts {
			if got, err := when.TimeOrAge(text, now); err != nil || got.Format(time.RFC3339Nano) != want {
				t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
			}
		}
	}
}

func TestRefusalsGiveTheSpellingsThatWork(t *testing.T) {
	for _, text := range []string{"", "ago", "01/02/2027", "1.2.2027 10:00", "01/02/27", "2027-02-30", "2027", "12", "0", "6M", "-2h", "2027-01-31 25:00", "2027-01-31 10:00 EST", "99999w", "yesterday", "14:30"} {
		if got, err := when.TimeOrAge(text, now); err == nil || !strings.Contains(err.Error(), "2027-01-31 14:30") {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	if _, err := when.Time("01/02/2027"); err == nil || !strings.Contains(err.Error(), "1 February or 2 January") {
		t.Errorf("an ambiguous date: %v", err)
	}
	if _, err := when.Time("2h"); err == nil {
		t.Error("an age was taken for a time")
	}
}

func FuzzTimeOrAge(f *testing.F) {
	for _, seed := range []string{"2h", "1w2d", "2027-01-31 14:30+01", "31 Jan 2027, 2:30 PM", "01/02/2027"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := when.TimeOrAge(text, now)
		if err != nil || got.Year() < 0 || got.Year() > 9999 {
			return
		}
		if again, err := when.Time(got.Format(time.RFC3339Nano)); err != nil || !again.Equal(got) {
			t.Errorf("%q gave %v, which reads back as %v, %v", text, got, again, err)
		}
		if _, err := when.Time(text); err != nil && got.After(now) {
			t.Errorf("the age %q is in the future: %v", text, got)
		}
	})
}
