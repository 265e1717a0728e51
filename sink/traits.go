package sink

// Traits is what a sink may tell Parsec about its receiver, through a method
// Traits() Traits. The built-in sinks have one.
type Traits struct {
	// OneAddress means that every message goes to the same receiver, which is
	// then throttled, and goes down, for all tenants at once.
	OneAddress bool
	// Rate, in attempts a second, and Concurrency are the receiver's known
	// limits. They apply unless the user sets others. Zero is no limit.
	Rate        float64
	Concurrency int
	// Check, unless nil, returns an error for a message that no attempt could
	// send, so that Enqueue refuses it. It makes no connection.
	Check func(Message) error
}

// TraitsOf returns the traits of s, which are zero if it states none.
func TraitsOf(s Sink) Traits {
	if described, ok := s.(interface{ Traits() Traits }); ok {
		return described.Traits()
	}
	return Traits{}
}
