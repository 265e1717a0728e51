package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
)

// BenchmarkBackup sets a backup against an export, and a restore against a
// migration, of a million messages of which half are parked and half wait.
func BenchmarkBackup(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, s *scope, server backend) {
		half := max(scaled(million), 1000) / 2
		from := newFixture(s, server(s), nil)
		from.fill(half)
		from.fillOutbox(half)
		report := func(b *testing.B, measured, base usage) {
			b.ReportMetric(float64(2*half)/measured.took.Seconds(), "items/s")
			b.ReportMetric(float64(2*half)/base.took.Seconds(), "base-items/s")
			b.ReportMetric(base.took.Seconds()/measured.took.Seconds(), "ratio")
			b.ReportMetric(measured.peakMiB, "heap-MiB")
		}
		sub(b, "backup", func(b *testing.B, s *scope) {
			var exported, lines lineCounter
			base := watch(func() {
				must(from.queue.Export(s.ctx, &exported, topic, dlq.Filter{}))
				must(from.parsec.Outbox().Export(s.ctx, &exported, topic, dlq.Filter{}))
			})
			measured := watch(func() { must(from.parsec.Backup(s.ctx, &lines, parsec.BackupOptions{})) })
			expect("lines exported", int(exported), 2*half)
			expect("lines of the backup", int(lines), 2*half+2)
			report(b, measured, base)
		})
		sub(b, "restore", func(b *testing.B, s *scope) {
			path := filepath.Join(s.tempDir(), "parsec.backup")
			must(from.parsec.Backup(s.ctx, own(s, must(os.Create(path))), parsec.BackupOptions{}))
			fill := func(copyTo func(*parsec.Parsec)) (u usage) {
				within(s.ctx, func(s *scope) {
					to := newFixture(s, server(s), nil)
					u = watch(func() { copyTo(to.parsec) })
					expect("dead letters", depth(s, to.dlq), half)
					expect("waiting messages", to.waiting(s), half)
				})
				return u
			}
			base := fill(func(to *parsec.Parsec) { must(to.MigrateFrom(s.ctx, from.parsec, dlq.CopyOptions{})) })
			file := own(s, must(os.Open(path)))
			report(b, fill(func(to *parsec.Parsec) { must(to.Restore(s.ctx, file, parsec.BackupOptions{})) }), base)
		})
	})
}
