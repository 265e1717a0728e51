package attempt

import (
	"fmt"
	"math"
	"time"

	"github.com/parsec/parsec/internal/when"
)

// Result has the fields of retrier.Attempt, so that each converts to the other.
type Result struct {
	At       time.Time
	Error    string
	Duration time.Duration
	Status   int
	Answer   string
}

// JSON is an attempt as JSON spells it, alone or in an item's history.
type JSON struct {
	At         string  `json:"at"`
	Error      string  `json:"error"`
	DurationMS float64 `json:"duration_ms,omitempty"`
	Status     int     `json:"status,omitempty"`
	Answer     string  `json:"answer,omitempty"`
}

// JSON gives the duration in whole microseconds, as the stores keep it.
func (r Result) JSON() JSON {
	return JSON{r.At.Format(time.RFC3339Nano), r.Error, float64(r.Duration.Microseconds()) / 1000, r.Status, r.Answer}
}

// Result undoes Result.JSON. It reads the time in any spelling of package when.
func (j JSON) Result() (r Result, err error) {
	const maxMS = math.MaxInt64 / int64(time.Millisecond)
	switch {
	case j.DurationMS < 0 || j.DurationMS > float64(maxMS):
		return r, fmt.Errorf("duration_ms is %v; it must be from 0 to %d", j.DurationMS, maxMS)
	case j.Status < 0 || j.Status > math.MaxInt32:
		return r, fmt.Errorf("status is %d; it must be from 0 to %d", j.Status, math.MaxInt32)
	}
	r = Result{Error: j.Error, Duration: time.Duration(math.Round(j.DurationMS*1000)) * time.Microsecond, Status: j.Status, Answer: j.Answer}
	if j.At != "" {
		r.At, err = when.Time(j.At)
	}
	return r, err
}
