package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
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

// addFilterFlags adds a flag for each field of a filter, but those named in without.
func addFilterFlags(cmd *cobra.Command, f *dlq.Filter, without ...string) {
	for _, field := range service.FilterFields() {
		if slices.Contains(without, field.Name) {
			continue
		}
		value := &once{set: func(text string) error { return field.Set(f, text) }}
		cmd.Flags().Var(value, strings.ReplaceAll(field.Name, "_", "-"), field.Usage)
	}
	reasons := []string{"exhausted", "terminal", "interrupted", "panic", "crashed", "circuit_open"}
	_ = cmd.RegisterFlagCompletionFunc("reason", cobra.FixedCompletions(reasons, cobra.ShellCompDirectiveNoFileComp))
	states := []string{"scheduled", "waiting", "sending", "held", "paused"}
	if cmd.Name() == "history" {
		states = []string{"delivered", "cancelled"}
	}
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(states, cobra.ShellCompDirectiveNoFileComp))
}

// addSinkFlag adds --sink to a command that also takes its sink as a word.
func (a *app) addSinkFlag(cmd *cobra.Command, to *string, usage string) {
	cmd.Flags().Var(onceText(to), "sink", usage)
	_ = cmd.RegisterFlagCompletionFunc("sink", a.completeSink)
}

// takeSink puts the sink that words name, if they name one, where --sink puts it.
func takeSink(to *string, words []string) error {
	switch {
	case len(words) == 0:
		return nil
	case *to != "":
		return usagef("the sink is given both as a word and as --sink; keep one")
	}
	*to = words[0]
	return nil
}

// sinkList is the list that stands for one sink or, if its name is empty, for all.
func sinkList(name string) []string {
	if name == "" {
		return nil
	}
	return []string{name}
}

// pageFlags choose a page of a list.
type pageFlags struct {
	limit  int
	cursor string
}

func (p *pageFlags) add(cmd *cobra.Command, what string) {
	cmd.Flags().IntVar(&p.limit, "limit", dlq.DefaultPageSize, fmt.Sprintf("list at most `N` %s, up to %d", what, dlq.MaxPageSize))
	cmd.Flags().StringVar(&p.cursor, "cursor", "", "go on from the `CURSOR` that the last page gave")
	allowEmpty(cmd.Flags(), "cursor")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if p.limit < 1 || p.limit > dlq.MaxPageSize {
			return usagef("--limit is %d; it must be from 1 to %d, and --cursor gives the next page", p.limit, dlq.MaxPageSize)
		}
		return nil
	}
}

func mentionMore(t *table, cursor string) {
	if cursor != "" {
		t.text("\nThere are more: add --cursor %s", cursor)
	}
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
