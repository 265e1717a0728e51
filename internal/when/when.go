// Package when reads times as people type them.
package when

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/errcode"
)

const spellings = "2027-01-31, 2027-01-31 14:30, 2027-01-31T14:30:00+01:00 or 31 Jan 2027"

var (
	agePattern = regexp.MustCompile(`^(?:(\d{1,5})w)?(?:(\d{1,5})d)?([\d.hms]*)$`)
	// A date, then perhaps a time of day, then perhaps a zone.
	clockPattern = regexp.MustCompile(`^(.*?)(?:(?:T|,? )(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(AM|PM)? ?(?:Z|UTC|GMT)?([+-]\d\d(?::?\d\d)?)?(?: UTC)?)?$`)
)

// TimeOrAge reads a time, a date, or an age such as 2h or 3d, counted back from now.
func TimeOrAge(text string, now time.Time) (time.Time, error) {
	if age, ok := parseAge(text); ok {
		if strings.Contains(text, "M") && !strings.ContainsAny(text, "hH") {
			return time.Time{}, errcode.InvalidArgument.Errorf("%.64q could be minutes or months; write minutes as 6m and months as 180d, or a time as %s", text, spellings)
		}
		return now.Add(-age).UTC(), nil
	}
	return parse(text, spellings+", or an age such as 2h or 3d")
}

// Bound is TimeOrAge from the present, for a filter. It never returns the zero
// time, which a filter takes as no bound.
func Bound(text string) (time.Time, error) {
	t, err := TimeOrAge(text, time.Now())
	if err == nil && t.IsZero() {
		t = t.Add(1)
	}
	return t, err
}

// Time reads a time or a date. With no zone it is UTC, and a date means its first instant.
func Time(text string) (time.Time, error) { return parse(text, spellings) }

// Delay reads a length of time such as 90s, 24h or 3d.
func Delay(text string) (time.Duration, error) {
	d, ok := parseAge(text)
	if text == "0" {
		return 0, nil
	}
	if !ok || strings.Contains(strings.ToLower(text), "ago") || strings.Contains(text, "M") && !strings.ContainsAny(text, "hH") {
		return 0, errcode.InvalidArgument.Errorf("%.64q is not a delay; write it with its unit, as 90s, 15m, 24h or 3d", text)
	}
	return d, nil
}

func parseAge(text string) (time.Duration, bool) {
	text = strings.TrimSuffix(strings.ToLower(strings.Join(strings.Fields(text), "")), "ago")
	parts := agePattern.FindStringSubmatch(text)
	if parts == nil || text == "" || text == "0" {
		return 0, false
	}
	weeks, _ := strconv.Atoi(parts[1])
	days, _ := strconv.Atoi(parts[2])
	rest, err := time.ParseDuration("0s" + parts[3])
	hours := float64(weeks*7+days) * 24
	if err != nil || hours+rest.Hours() >= time.Duration(math.MaxInt64).Hours() {
		return 0, false
	}
	return time.Duration(hours)*time.Hour + rest, true
}

func parse(text, hint string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339Nano, text); err == nil {
		return t.UTC(), nil
	}
	parts := clockPattern.FindStringSubmatch(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
	date := strings.NewReplacer("/", " ", "-", " ", ". ", " ", ".", " ", ",", "").Replace(parts[1])
	days := readings(date, "2006 1 2", "20060102", "2 1 2006", "1 2 2006",
		"2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "Mon 2 Jan 2006", "Monday January 2 2006")
	clocks := readings(parts[2]+parts[3], "", "15:04", "15:04:05", "3:04PM", "3:04:05PM")
	zones := readings(parts[4], "", "-07", "-0700", "-07:00")
	switch {
	case len(days) == 0 || len(clocks) == 0 || len(zones) == 0:
		return time.Time{}, errcode.InvalidArgument.Errorf("%.64q is not a time; write it as %s", text, hint)
	case !days[0].Equal(days[len(days)-1]):
		return time.Time{}, errcode.InvalidArgument.Errorf("%.64q could be %s or %s; write it as %s",
			text, days[0].Format("2 January"), days[1].Format("2 January"), hint)
	}
	_, offset := zones[0].Zone()
	day, clock := days[0], clocks[0]
	return time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second()-offset, clock.Nanosecond(), time.UTC), nil
}

// readings returns what text means under each layout that fits it.
func readings(text string, layouts ...string) []time.Time {
	var times []time.Time
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			times = append(times, t)
		}
	}
	return times
}
