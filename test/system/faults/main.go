//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

// timeLimit ends a run that is not done, in time to clean up within half an hour.
const timeLimit = 28 * time.Minute

func main() {
	short := flag.Bool("short", false, "each fault once on each site, in about two minutes")
	soak := flag.Bool("soak", false, "steady load and a flapping receiver; check that resources level off")
	duration := flag.Duration("for", 10*time.Minute, "how long the soak lasts")
	seed := flag.Uint64("seed", rand.Uint64N(1_000_000), "seed of the messages and the order and length of the faults")
	only := flag.String("sites", "", "run only these sites, of "+strings.Join(siteNames(), ","))
	flag.Parse()
	log.SetFlags(0)
	log.SetOutput(os.Stdout)
	logging.Disable() // go-redis reports each connection that a fault breaks

	p, limit := fullPlan(), timeLimit
	switch {
	case flag.NArg() > 0, *short && *soak:
		usage("give at most one of -short and -soak, and no arguments")
	case *duration < time.Minute:
		usage("-for is %s; a soak needs at least 1m", *duration)
	case *short:
		p = shortPlan()
	case *soak:
		p, limit = soakPlan(*duration), timeLimit+*duration
	}
	if *only != "" {
		p.sites = strings.Split(*only, ",")
	}
	for _, name := range p.sites {
		if !slices.Contains(siteNames(), name) {
			usage("no site is named %q", name)
		}
	}
	log.Printf("seed %d", *seed)
	if err := runPlan(p, *seed, limit); err != nil {
		os.Exit(1)
	}
}

func usage(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "faults: "+format+"\n", args...)
	os.Exit(2)
}

// runPlan carries out a plan and prints its report, failures included.
func runPlan(p plan, seed uint64, limit time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run did not finish within %s", limit))
	defer cancel()
	logs, err := os.MkdirTemp("", "parsec-faults-logs-")
	if err != nil {
		log.Print(err)
		return err
	}
	r := &run{plan: p, seed: seed, logs: logs, began: time.Now()}
	err = within(ctx, r.execute)
	if err == nil {
		err = r.coverage()
	}
	r.print(os.Stdout)
	if err == nil {
		log.Printf("PASS: seed %d, in %s", seed, time.Since(r.began).Round(time.Second))
		err = os.RemoveAll(logs)
	} else {
		log.Printf("%v\nFAIL: seed %d; the logs are in %s", err, seed, logs)
	}
	_, writeErr := io.WriteString(os.Stdout, r.lastLine(err == nil))
	return errors.Join(err, writeErr)
}
