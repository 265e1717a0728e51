package rpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
)

// Codecs are a server's encodings. They refuse unknown fields, since a misspelt
// filter would match everything.
func Codecs() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(codec{"proto", proto.Marshal, decodeBinary}),
		connect.WithCodec(codec{"json", encodeJSON, DecodeJSON}),
		connect.WithCodec(codec{"json; charset=utf-8", encodeJSON, DecodeJSON}),
	)
}

type codec struct {
	name   string
	encode func(proto.Message) ([]byte, error)
	decode func([]byte, proto.Message) error
}

func (c codec) Name() string { return c.name }

func (c codec) Marshal(m any) ([]byte, error) {
	data, err := c.encode(m.(proto.Message))
	return data, errcode.InvalidArgument.Default(err) // text that is not UTF-8
}

// Unmarshal puts the code in its error's text, which is all that Connect passes on.
func (c codec) Unmarshal(data []byte, m any) error {
	if err := c.decode(data, m.(proto.Message)); err != nil {
		return errors.New(errcode.Line(errcode.InvalidArgument.Default(err)))
	}
	return nil
}

func encodeJSON(m proto.Message) ([]byte, error) {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(m)
	return buf.Bytes(), err
}

// DecodeJSON reads a request. An empty one is {}.
func DecodeJSON(data []byte, m proto.Message) error {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return nil
	}
	if err := new(partCount).ofJSON(data); err != nil {
		return err
	}
	if err := protojson.Unmarshal(data, m); err != nil {
		text := strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:"))
		if strings.Contains(text, "string field body:") {
			return errcode.InvalidArgument.Errorf("body is not a JSON string; %s", service.BodyForm)
		}
		return errcode.InvalidArgument.Errorf("the JSON is not a %s: %.200s", m.ProtoReflect().Descriptor().Name(), validText(text))
	}
	return nil
}

func decodeBinary(data []byte, m proto.Message) error {
	if err := new(partCount).ofBinary(data, m.ProtoReflect().Descriptor()); err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}

// partCount counts the parts of a request before it is decoded, since two
// bytes of a request can take hundreds in memory.
type partCount struct{ objects, values int }

const (
	maxObjects = 8 * service.MaxBatch
	maxValues  = 150_000 // more than the entries that fit in one message's metadata
)

func (c *partCount) check() error {
	if c.objects > maxObjects || c.values > maxValues {
		return errcode.InvalidArgument.Errorf("the request is over the limit of %d objects or %d values; a batch takes %d messages",
			maxObjects, maxValues, service.MaxBatch)
	}
	return nil
}

func (c *partCount) ofJSON(data []byte) error {
	quoted := false
	for i := 0; i < len(data); i++ {
		switch b := data[i]; {
		case b == '"':
			quoted = !quoted
		case b == '\\':
			i++
		case quoted:
		case b == '{' || b == '[':
			c.objects++
		case b == ',':
			c.values++
		}
	}
	return c.check()
}

// ofBinary also refuses unknown fields. No request type holds itself or a packed list.
func (c *partCount) ofBinary(data []byte, of protoreflect.MessageDescriptor) error {
	c.objects++
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		field := of.Fields().ByNumber(number)
		if field == nil || kind != wireType(field.Kind()) {
			return fmt.Errorf("field %d is not one of %s", number, of.Name())
		}
		if field.Message() != nil && !field.IsMap() {
			_, _, tag := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tag:])
			if err := c.ofBinary(inner, field.Message()); err != nil {
				return err
			}
		}
		c.values++
		if err := c.check(); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.DoubleKind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}
