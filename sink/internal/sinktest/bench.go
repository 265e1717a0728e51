package sinktest

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// Bench times ours and bare in alternating rounds, at three body sizes. One
// operation is a round of each. The metric x-bare is our time over the bare client's.
func Bench(b *testing.B, ours, bare func(body []byte) error) {
	for _, c := range []struct{ size, senders, sends int }{{16, 1, 32}, {16, 64, 8}, {64 << 10, 1, 8}, {4 << 20, 1, 1}} {
		b.Run(fmt.Sprintf("bytes=%d/senders=%d", c.size, c.senders), func(b *testing.B) {
			body := bytes.Repeat([]byte("Thank you, Ada.\n"), c.size/16)
			round := func(send func([]byte) error) time.Duration {
				start := time.Now()
				var senders errgroup.Group
				for range c.senders {
					senders.Go(func() (err error) {
						for i := 0; i < c.sends && err == nil; i++ {
							err = send(body)
						}
						return err
					})
				}
				if err := senders.Wait(); err != nil {
					b.Fatal(err)
				}
				return time.Since(start)
			}
			round(ours) // opens the connections
			round(bare)
			var oursTook, bareTook time.Duration
			for b.Loop() {
				oursTook += round(ours)
				bareTook += round(bare)
			}
			sends := float64(b.N * c.senders * c.sends)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(oursTook)/sends, "ns/send")
			b.ReportMetric(float64(bareTook)/sends, "bare-ns/send")
			b.ReportMetric(float64(oursTook)/float64(bareTook), "x-bare")
		})
	}
}
