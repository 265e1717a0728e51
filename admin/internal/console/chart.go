package console

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/outbox"
)

const (
	hours = 24
	// namedSeries is how many sinks have a colour of their own.
	namedSeries = 4
)

// chart has a column of bars for each hour. Its lengths are SVG percentages, so
// that it fills any width without stretching its text.
type chart struct {
	Total, ThisHour int64
	Legend          []series
	Columns         []column
	// Scale labels the vertical axis at even steps, from the top.
	Scale []string
}

type series struct {
	// Class gives it its colour.
	Class, Name, Figure string
}

type column struct {
	X, Hour, Summary string
	Bars             []bar
}

type bar struct{ Class, Y, Height string }

// Lines returns where the steps of the scale are.
func (c chart) Lines() (lines []string) {
	for i := range c.Scale {
		lines = append(lines, percent(float64(i), float64(len(c.Scale)-1)))
	}
	return lines
}

func newColumn(hour int, now time.Time, summary string) column {
	start := now.UTC().Truncate(time.Hour).Add(time.Duration(hour+1-hours) * time.Hour)
	return column{X: percent(float64(hour), hours), Hour: start.Format("15:04"), Summary: start.Format("2 Jan 15:04") + " UTC: " + summary}
}

// chooseColours returns the sinks that have a colour of their own, the same in each
// chart: those with the largest share of either the deliveries or the failures.
func chooseColours(rows []sinkRow, delivered int64) (names []string) {
	var parked int64
	for _, row := range rows {
		parked += row.Parked
	}
	share := func(s sinkRow) float64 {
		return max(float64(s.Parked)/float64(max(parked, 1)), float64(s.Deliveries.Total.Delivered)/float64(max(delivered, 1)))
	}
	rows = slices.SortedStableFunc(slices.Values(rows), func(a, b sinkRow) int { return cmp.Compare(share(b), share(a)) })
	for _, row := range rows[:min(len(rows), namedSeries)] {
		names = append(names, row.Name)
	}
	return names
}

// countChart stacks each hour's counts by sink.
func countChart(verb string, rows []sinkRow, coloured []string, hourly func(sinkRow) [hours]int64, now time.Time) chart {
	names := append(slices.Clone(coloured), "other sinks")
	counts := make([][hours]int64, len(names))
	var all [hours]int64
	for _, row := range rows {
		i := slices.Index(coloured, row.Name)
		if i < 0 {
			i = len(coloured)
		}
		for hour, n := range hourly(row) {
			counts[i][hour] += n
			all[hour] += n
		}
	}
	middle := roundUp((slices.Max(all[:]) + 1) / 2)
	top := float64(2 * middle)
	c := chart{Total: sum(all), ThisHour: all[hours-1], Scale: []string{number(2 * middle), number(middle), "0"}}
	for i, name := range names {
		if total := sum(counts[i]); total > 0 {
			c.Legend = append(c.Legend, series{fmt.Sprint("s", i), name, number(total)})
		}
	}
	for hour, total := range all {
		col, free := newColumn(hour, now, number(total)+" "+verb), top
		for i, name := range names {
			if n := counts[i][hour]; n > 0 {
				free -= float64(n)
				col.Bars = append(col.Bars, bar{fmt.Sprint("s", i), percent(free, top), percent(float64(n), top)})
				col.Summary += fmt.Sprintf("\n%s: %s", name, number(n))
			}
		}
		c.Columns = append(c.Columns, col)
	}
	return c
}

// delayChart draws each hour's median delay in front of its 99th percentile. One
// hour's may be milliseconds and another's hours, so the scale is logarithmic.
func delayChart(day *outbox.DeliveryDay, now time.Time) chart {
	steps := []float64{0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 36000, 4 * 86400}
	labels := []string{"1 ms", "10 ms", "100 ms", "1 s", "10 s", "1 min", "10 min", "1 h", "10 h", "4 days"}
	// place returns where a delay is among the steps. The shortest still gets a bar.
	place := func(seconds float64) float64 {
		seconds = min(max(seconds, 1.5*steps[0]), steps[len(steps)-1])
		above, _ := slices.BinarySearch(steps, seconds)
		return float64(above) - math.Log(steps[above]/seconds)/math.Log(steps[above]/steps[above-1])
	}
	c := chart{Total: day.Total.Delivered, Legend: []series{
		{"median", "median", seconds(day.Total.MedianSeconds)}, {"p99", "99th percentile", seconds(day.Total.P99Seconds)},
	}}
	bottom, top := place(day.Total.MedianSeconds), place(day.Total.P99Seconds)
	for _, h := range day.Hourly {
		if h.Delivered > 0 {
			bottom, top = min(bottom, place(h.MedianSeconds)), max(top, place(h.P99Seconds))
		}
	}
	bottom, top = max(math.Floor(bottom-0.25), 0), math.Ceil(top)
	c.Scale = labels[int(bottom) : int(top)+1]
	slices.Reverse(c.Scale)
	upTo := func(class string, seconds float64) bar {
		return bar{class, percent(top-place(seconds), top-bottom), percent(place(seconds)-bottom, top-bottom)}
	}
	for hour, h := range day.Hourly {
		col := newColumn(hour, now, number(h.Delivered)+" delivered")
		if h.Delivered > 0 {
			col.Summary += fmt.Sprintf("\nmedian: %s\n99th percentile: %s", seconds(h.MedianSeconds), seconds(h.P99Seconds))
			col.Bars = []bar{upTo("p99", h.P99Seconds), upTo("median", h.MedianSeconds)}
		}
		c.Columns = append(c.Columns, col)
	}
	return c
}

// roundUp returns a round number that is at least n, and at least 1.
func roundUp(n int64) int64 {
	unit := int64(1)
	for n > 20*unit {
		unit *= 10
	}
	return max((n+unit-1)/unit*unit, 1)
}

func percent(part, whole float64) string { return fmt.Sprintf("%.2f%%", 100*part/whole) }

func sum(hourly [hours]int64) (total int64) {
	for _, n := range hourly {
		total += n
	}
	return total
}

// sparkline returns an SVG path of one bar an hour, in a box of 96 by 20.
func sparkline(hourly [hours]int64) string {
	var path strings.Builder
	peak := slices.Max(hourly[:])
	for hour, n := range hourly {
		if n > 0 {
			fmt.Fprintf(&path, "M%d.5 20v-%d", 4*hour+1, 2+18*n/peak)
		}
	}
	return path.String()
}
