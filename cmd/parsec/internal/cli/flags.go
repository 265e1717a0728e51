package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
)

// once is a flag that selects items. It refuses an empty value and a second
// one, either of which would select more than was meant.
type once struct {
	set  func(string) error
	text string
}

func (o *once) String() string { return o.text }
func (o *once) Type() string   { return "value" }

func (o *once) Set(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("it is empty; is a shell variable unset?")
	case o.text != "":
		return errors.New("the flag is given twice; keep one")
	}
	o.text = text
	return o.set(text)
}

func onceText(to *string) *once {
	return &once{set: func(text string) error { *to = text; return nil }}
}

func addFilterFlags(cmd *cobra.Command, f *dlq.Filter) {
	for _, field := range service.FilterFields() {
		value := &once{set: func(text string) error { return field.Set(f, text) }}
		cmd.Flags().Var(value, strings.ReplaceAll(field.Name, "_", "-"), field.Usage)
	}
	reasons := []string{"exhausted", "terminal", "interrupted", "panic", "crashed", "circuit_open"}
	_ = cmd.RegisterFlagCompletionFunc("reason", cobra.FixedCompletions(reasons, cobra.ShellCompDirectiveNoFileComp))
}

// pairs reads the values of a flag as KEY=VALUE, or as curl's "KEY: VALUE". Its
// errors quote no value, which may be a credential.
func pairs(flag string, values []string) (map[string]string, error) {
	if len(values) == 0 {
		return nil, nil
	}
	m, seen := map[string]string{}, map[string]bool{}
	for _, pair := range values {
		i := strings.IndexAny(pair, "=:")
		if i < 1 || strings.HasPrefix(pair[i:], "://") {
			return nil, usagef("write --%s as NAME=VALUE", flag)
		}
		key, value := pair[:i], pair[i+1:]
		if pair[i] == ':' {
			value = strings.TrimLeft(value, " ")
		}
		if seen[strings.ToLower(key)] {
			return nil, usagef("--%s gives %.40q twice; keep one", flag, key)
		}
		m[key], seen[strings.ToLower(key)] = value, true
	}
	return m, nil
}

// recipient joins an address and other fields into a message's recipient.
func recipient(address, fieldsFlag string, fields []string) (map[string]string, error) {
	if address != "" {
		key := "address"
		if lower := strings.ToLower(address); strings.HasPrefix(lower, "http://") || strings.HasPrefix(lower, "https://") {
			key = "url"
		}
		fields = append([]string{key + "=" + address}, fields...)
	}
	return pairs(fieldsFlag, fields)
}

// readBody reads a file byte for byte, and stops at the limit on a body.
func (a *app) readBody(ctx context.Context, svc service.Service, path string) ([]byte, error) {
	limits, err := svc.Limits(ctx)
	if err != nil {
		return nil, err
	}
	limit := limits.MaxBodyBytes
	input, err := a.openInput(path)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	body, err := io.ReadAll(io.LimitReader(interruptible(ctx, input), int64(limit)+1))
	if len(body) > limit {
		return nil, errcode.InvalidArgument.Errorf("the body in %s is over the limit of %d bytes (max_body_bytes)", path, limit)
	}
	return body, err
}

// completeSink offers the names of the sinks, for an argument that comes first or for a flag.
func (a *app) completeSink(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmp.Or(cmd.Context(), context.Background()), 2*time.Second)
	defer cancel()
	a.Stderr = io.Discard
	if _ = a.resolveFlags(cmd); len(args) == 0 {
		_ = a.withStatus(ctx, func(status service.Status) error {
			for _, s := range status.Sinks {
				names = append(names, s.Name)
			}
			return nil
		})
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
