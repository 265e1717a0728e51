package delivery

// fifo is a queue. The zero value is empty.
type fifo[T comparable] struct{ items []T }

func (q *fifo[T]) len() int { return len(q.items) }

func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	var zero T
	item := q.items[0]
	q.items[0] = zero
	if len(q.items) == 1 {
		q.items = q.items[:0] // which keeps the array for the next
	} else {
		q.items = q.items[1:]
	}
	return item
}

// alarms is a heap of tenants, by the time at which each needs another look.
type alarms []*tenant

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].alarm < a[j].alarm }

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].alarmIndex, a[j].alarmIndex = int32(i), int32(j)
}

func (a *alarms) Push(item any) {
	t, _ := item.(*tenant)
	t.alarmIndex = int32(len(*a))
	*a = append(*a, t)
}

func (a *alarms) Pop() any {
	last := len(*a) - 1
	t := (*a)[last]
	(*a)[last], *a = nil, (*a)[:last]
	return t
}
