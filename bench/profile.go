package main

import (
	"bytes"
	"context"
	"os"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/google/pprof/profile"
	"github.com/shirou/gopsutil/v4/process"
)

// profiler joins the CPU profiles of many timed parts into one.
type profiler struct{ parts []*profile.Profile }

func (p *profiler) record() (stop func()) {
	var part bytes.Buffer
	check(pprof.StartCPUProfile(&part))
	return func() {
		pprof.StopCPUProfile()
		p.parts = append(p.parts, must(profile.Parse(&part)))
	}
}

func (p *profiler) save(path string) {
	var merged bytes.Buffer
	check(must(profile.Merge(p.parts)).Write(&merged))
	check(os.WriteFile(path, merged.Bytes(), 0o644))
}

// processorTime is what this process and the servers that it has started have used.
func processorTime(ctx context.Context) (total time.Duration) {
	all := must(process.ProcessesWithContext(ctx))
	parents := map[int32]int32{} // read once, since the reading is this process's time too
	for _, p := range all {
		parents[p.Pid], _ = p.PpidWithContext(ctx)
	}
	ours := []int32{int32(os.Getpid())}
	for i := 0; i < len(ours); i++ {
		for _, p := range all {
			if parents[p.Pid] == ours[i] {
				ours = append(ours, p.Pid)
			}
		}
	}
	for _, p := range all {
		if slices.Contains(ours, p.Pid) {
			if times, err := p.TimesWithContext(ctx); err == nil {
				total += time.Duration((times.User + times.System) * float64(time.Second))
			}
		}
	}
	return total
}
