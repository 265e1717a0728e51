package dlq_test

import "testing"

func TestADeathThatIsTakenBackIsNotStored(t *testing.T) {
	f := newFixture(t)
	f.park("m")
	w := f.Worker("orders")
	defer w.Close()
	job := must(w.Take(1))[0]
	job.Item.Attempts, job.Item.Reason, job.Deaths = 0, "", 1
	equal(t, "Save", job.Save(), nil)
	job.Deaths = 0
	equal(t, "Defer", job.Defer(0), nil)
	equal(t, "deaths", must(w.Take(1))[0].Deaths, 0)
}
