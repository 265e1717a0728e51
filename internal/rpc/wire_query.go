package rpc

import (
	"cmp"
	"encoding/json"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	pb "github.com/parsec/parsec/proto/parsec/v1"
)

// convert converts between a small result and its message, which have the same
// JSON. It passes on the error that came with the result.
func convert[To, From any](from From, err error) (To, error) {
	var to To
	text, failed := json.Marshal(from)
	if failed == nil {
		failed = json.Unmarshal(text, &to)
	}
	return to, cmp.Or(err, failed)
}

// filterToWire relies on the message having each of the filter's fields, under the same name.
func filterToWire(f dlq.Filter) *pb.Filter {
	w := &pb.Filter{}
	m := w.ProtoReflect()
	for _, field := range service.FilterFields() {
		if text := field.Text(f); text != "" {
			m.Set(m.Descriptor().Fields().ByTextName(field.Name), protoreflect.ValueOfString(text))
		}
	}
	return w
}

func filterFromWire(w *pb.Filter) (dlq.Filter, error) {
	if err := refuseEmpty(w); err != nil {
		return dlq.Filter{}, err
	}
	m := w.ProtoReflect()
	return service.ParseFilter(func(name string) string { return m.Get(m.Descriptor().Fields().ByTextName(name)).String() })
}

// refuseEmpty refuses an optional text that is present but empty. Taken as
// absent, it would select more than was meant.
func refuseEmpty(w proto.Message) (err error) {
	w.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Kind() == protoreflect.StringKind && field.HasPresence() && value.String() == "" {
			err = errcode.InvalidArgument.Errorf("%s is empty; give it a value, or leave it out", field.Name())
		}
		return err == nil
	})
	return err
}

func selectionToWire(s service.Selection) *pb.Selection {
	return &pb.Selection{Sink: s.Sink, Filter: filterToWire(s.Filter), Outbox: s.Outbox}
}

// SelectionFromWire reads a request's selection.
func SelectionFromWire(w *pb.Selection) (service.Selection, error) {
	f, err := filterFromWire(w.Filter)
	return service.Selection{Sink: w.Sink, Filter: f, Outbox: w.Outbox}, err
}

func bulkToWire(b dlq.Bulk) *pb.BulkRequest {
	w := &pb.BulkRequest{
		Sink: b.Sink, Filter: filterToWire(b.Filter), All: b.All, Through: b.Through, DryRun: b.DryRun,
		Concurrency: int64(b.Concurrency), KeepGoing: b.KeepGoing, Async: b.Async,
	}
	if b.Rate == dlq.Unlimited {
		w.Rate = new(0.0)
	} else if b.Rate != 0 {
		w.Rate = &b.Rate
	}
	return w
}

func bulkFromWire(w *pb.BulkRequest) (dlq.Bulk, error) {
	f, err := filterFromWire(w.Filter)
	b := dlq.Bulk{
		Sink: w.Sink, Filter: f, All: w.All, Through: w.Through, DryRun: w.DryRun,
		Rate: w.GetRate(), Concurrency: int(w.Concurrency), KeepGoing: w.KeepGoing, Async: w.Async,
	}
	if b.Rate < 0 {
		return b, errcode.InvalidArgument.Errorf("the rate is %v; it must be above zero, or 0 for unlimited", b.Rate)
	}
	if w.Rate != nil && b.Rate == 0 {
		b.Rate = dlq.Unlimited
	}
	return b, err
}
