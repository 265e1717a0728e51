package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	hours = 24
	// namedSeries is how many sinks have a colour of their own.
	namedSeries = 4
)

// chart is stacked bars of the items parked each hour. Its lengths are SVG
// percentages, so that it fills any width without stretching its text.
type chart struct {
	Total, ThisHour int64
	Series          []series
	Columns         []column
	// Top and Middle label the vertical axis.
	Top, Middle int64
}

type series struct {
	Name   string
	Total  int64
	hourly [hours]int64
}

type column struct {
	X, Hour, Summary string
	Bars             []bar
}

type bar struct {
	Series    int
	Y, Height string
}

func newChart(rows []sinkRow, now time.Time) chart {
	var c chart
	var all [hours]int64
	for _, row := range slices.SortedStableFunc(slices.Values(rows), func(a, b sinkRow) int { return cmp.Compare(b.Parked, a.Parked) }) {
		if row.Parked == 0 {
			break
		}
		if len(c.Series) <= namedSeries {
			c.Series = append(c.Series, series{Name: row.Name})
		} else {
			c.Series[namedSeries].Name = "other sinks"
		}
		s := &c.Series[len(c.Series)-1]
		s.Total += row.Parked
		for hour, n := range row.Hourly {
			s.hourly[hour] += n
			all[hour] += n
		}
	}
	c.Total, c.ThisHour = sum(all), all[hours-1]
	c.Middle = roundUp((slices.Max(all[:]) + 1) / 2)
	c.Top = 2 * c.Middle

	for hour, total := range all {
		start := now.UTC().Truncate(time.Hour).Add(time.Duration(hour+1-hours) * time.Hour)
		col := column{X: percent(int64(hour), hours), Hour: start.Format("15:04")}
		col.Summary = fmt.Sprintf("%s UTC: %s parked", start.Format("2 Jan 15:04"), number(total))
		free := c.Top
		for i, s := range c.Series {
			if n := s.hourly[hour]; n > 0 {
				free -= n
				col.Bars = append(col.Bars, bar{Series: i, Y: percent(free, c.Top), Height: percent(n, c.Top)})
				col.Summary += fmt.Sprintf("\n%s: %s", s.Name, number(n))
			}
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

func percent(part, whole int64) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(whole))
}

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
