package errcode

import "fmt"

// NoSink marks an Unavailable error that trying again will not mend, because it
// is about a sink that is not configured.
const NoSink = noSink("there is no such sink")

type noSink string

func (e noSink) Error() string { return string(e) }

// Errorf is Unavailable.Errorf for an error that also matches NoSink.
func (noSink) Errorf(format string, args ...any) error {
	return Unavailable.Default(unknownSink{fmt.Errorf(format, args...)})
}

type unknownSink struct{ error }

func (unknownSink) Is(target error) bool { return target == NoSink }
