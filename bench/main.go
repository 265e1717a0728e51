// Command bench measures Parsec beside the libraries that a Go team would pick
// instead, on servers that it starts itself. The module's Go benchmarks measure
// it against its own stores. README.md gives the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := try(func() { run(ctx, os.Args[1:], os.Stdout) })
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) {
	var set settings
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	asJSON := flags.Bool("json", false, "print a line of JSON for each row")
	only := flags.String("only", "", "run only the rows with these `names`, separated by commas")
	cpuProfile := flags.String("cpuprofile", "", "write a CPU profile of Parsec's timed parts to `file`")
	verbose := flags.Bool("v", false, "print every run on standard error")
	flags.BoolVar(&set.oursOnly, "ours", false, "run only Parsec's side")
	flags.IntVar(&set.runs, "runs", 3, "runs of each side, of which the median counts")
	flags.IntVar(&set.handlers, "handlers", outboxHandlers, "handler concurrency on every side")
	flags.Float64Var(&set.scale, "scale", 1, "multiply each row's work, and its least time, by this")
	check(flags.Parse(args))
	if flags.NArg() > 0 {
		failf("unexpected argument %q; name rows with -only", flags.Arg(0))
	}
	if set.runs < 1 || set.handlers < 1 || set.scale <= 0 {
		failf("-runs, -handlers and -scale must be above zero")
	}
	if *verbose {
		set.log = os.Stderr
	}
	if *cpuProfile != "" {
		set.profiler = new(profiler)
	}
	chosen := choose(*only)

	if !*asJSON {
		fmt.Fprintf(out, tableLine, "Row", "Unit", "Parsec", "Peer", "Fastest peer", "Ratio", "Target", "Ceiling", "What still differs")
		fmt.Fprint(out, tableRule)
	}
	var errs []error
	for _, r := range chosen {
		errs = append(errs, try(func() {
			if res := r.measure(ctx, set); *asJSON {
				check(json.NewEncoder(out).Encode(res))
			} else {
				res.print(out, r.differs)
			}
		}))
		check(ctx.Err())
	}
	check(errors.Join(errs...))
	if set.profiler != nil {
		set.profiler.save(*cpuProfile)
	}
}

func choose(only string) (chosen []row) {
	all := rows()
	if only == "" {
		return all
	}
	names := make([]string, len(all))
	for i, r := range all {
		names[i] = r.name
	}
	for name := range strings.SplitSeq(only, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			failf("there is no row %q; the rows are %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

const (
	tableLine = "| %-24s | %-10s | %11s | %11s | %-26s | %8s | %11s | %11s | %s |\n"
	tableRule = "|--------------------------|------------|------------:|------------:|----------------------------|---------:|------------:|------------:|---|\n"
)

func (r result) print(out io.Writer, differs string) {
	ratio, target := "", fmt.Sprintf("%gx", r.Target)
	if r.PeerName != "" {
		ratio = fmt.Sprintf("%.2fx", r.Ratio)
		if r.Ratio < r.Target {
			target += " missed"
		}
	}
	fmt.Fprintf(out, tableLine, r.Name, r.Unit, figure(r.Ours), figure(r.Peer), r.PeerName, ratio, target, figure(r.Ceiling), differs)
}

// figure leaves blank what was not measured.
func figure(speed float64) string {
	if speed == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f", speed)
}
