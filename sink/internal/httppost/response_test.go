package httppost

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestRetryAfter(t *testing.T) {
	now := time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		value, date string
		want        time.Duration
	}{
		{value: "120", want: 2 * time.Minute},
		{value: "1.5", want: 1500 * time.Millisecond},
		{value: "31536000", want: 365 * 24 * time.Hour},
		{value: strconv.FormatInt(now.Unix()+2, 10), want: 2 * time.Second},
		{value: strconv.FormatInt(now.UnixMilli()+2500, 10), want: 2500 * time.Millisecond},
		{value: strconv.FormatInt(now.Unix()-2, 10)},
		{value: "99999999999", want: math.MaxInt64},
		{value: strings.Repeat("9", 400), want: math.MaxInt64},
		{value: "Fri, 01 Jan 2027 12:01:00 GMT", want: time.Minute},
		{value: "Fri, 01 Jan 2027 12:01:00 UTC", want: time.Minute},
		{value: "Friday, 01-Jan-27 12:01:00 GMT", want: time.Minute},
		{value: "Fri, 01 Jan 2027 13:01:00 +0100", want: time.Minute},
		{value: "2027-01-01T12:01:00Z", want: time.Minute},
		{value: "Fri, 31 Dec 9999 00:00:00 GMT", want: math.MaxInt64},
		{value: "Fri, 01 Jan 2027 11:01:00 GMT", date: "Fri, 01 Jan 2027 11:00:00 GMT", want: time.Minute},
		{value: "Fri, 01 Jan 2027 12:02:00 GMT", date: "Fri, 01 Jan 2027 12:01:00 GMT", want: 2 * time.Minute},
		{value: "Fri, 01 Jan 2027 11:00:00 GMT"},
		{value: ""}, {value: "soon"}, {value: "-5"}, {value: "NaN"}, {value: "Inf"}, {value: "1.2.3"},
	} {
		if got := retryAfter(http.Header{"Retry-After": {c.value}, "Date": {c.date}}, now); got != c.want {
			t.Errorf("Retry-After %.40q, Date %q: %s, want %s", c.value, c.date, got, c.want)
		}
	}
}
