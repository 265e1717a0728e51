package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/parsec/parsec/internal/errcode"
)

// The limits on a file. All but the first apply once aliases are followed.
const (
	maxFileBytes = 1 << 20
	maxDepth     = 32
	maxValues    = 200_000
	maxTextBytes = 16 << 20
)

type document struct {
	path, dir string
	lookup    func(string) (string, bool)
}

// value is a node of a document, and where it stands.
type value struct {
	doc  *document
	node *yaml.Node
	line int
	// name is the path of keys, such as sinks.orders.url.
	name string
}

// reader decodes a value into a variable that it was given.
type reader func(value) error

// fields has a reader for each key that a map may hold.
type fields map[string]reader

func parseDocument(path string, data []byte, lookup func(string) (string, bool)) (value, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return value{}, errcode.ConfigInvalid.Errorf("%s: %w", path, err)
	}
	root := value{doc: &document{path, dir, lookup}, node: &yaml.Node{Kind: yaml.MappingNode}, line: 1}
	if len(data) > maxFileBytes {
		return root, errcode.ConfigInvalid.Errorf("%s is larger than the limit of 1 MiB for a config file", path)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for found := false; ; {
		var parsed yaml.Node
		if err := decoder.Decode(&parsed); errors.Is(err, io.EOF) {
			return root, root.checkSize(root.node, 0, &size{})
		} else if err != nil {
			return root, syntaxError(path, err)
		}
		if next := root.at(parsed.Content[0]); !next.isNull() {
			if found {
				return root, next.errorf("a second YAML document starts here; keep one")
			}
			root, found = next, true
		}
	}
}

func syntaxError(path string, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	where := path
	if line := regexp.MustCompile(`^line \d+`).FindString(message); line != "" {
		where, message = path+", "+line, strings.TrimPrefix(message, line+": ")
	}
	switch {
	case strings.Contains(message, "unknown anchor"):
		// The library would quote it, and it may be a password.
		message = "a value starts with * but names no anchor; put it in quotes"
	case strings.Contains(message, "expected ',' or"):
		message += `; inside { } and [ ], "${VAR}" needs quotes`
	case strings.Contains(message, "cannot start any token"):
		message += "; indent with spaces, and quote a value that starts with a symbol"
	}
	return errcode.ConfigInvalid.Errorf("%s: not valid YAML: %s", where, message)
}

type size struct{ values, bytes int }

// checkSize walks what the readers may walk, and gives up at the limits.
func (v value) checkSize(node *yaml.Node, depth int, seen *size) error {
	here := v.at(node)
	seen.values, seen.bytes = seen.values+1, seen.bytes+len(here.node.Value)
	if depth > maxDepth {
		return here.errorf("values are nested deeper than the limit of %d", maxDepth)
	}
	if seen.values > maxValues || seen.bytes > maxTextBytes {
		return here.errorf("with its aliases followed, the file is over the limit of %d values or 16 MiB", maxValues)
	}
	for _, child := range here.node.Content {
		if err := v.checkSize(child, depth+1, seen); err != nil {
			return err
		}
	}
	return nil
}

// at returns the value at another node, under the same name.
func (v value) at(node *yaml.Node) value {
	v.node, v.line = node, node.Line
	if node.Kind == yaml.AliasNode {
		v.node = node.Alias
	}
	return v
}

// source spells a value without its layout and comments, so that two can be compared.
func (v value) source() string {
	var out strings.Builder
	out.WriteString("(" + strconv.Quote(v.node.Value))
	for _, child := range v.node.Content {
		out.WriteString(v.at(child).source())
	}
	return out.String() + ")"
}

func (v value) isNull() bool { return v.node.ShortTag() == "!!null" }

func (v value) errorf(format string, args ...any) error {
	where := fmt.Sprintf("%s, line %d", v.doc.path, v.line)
	if v.name != "" {
		where += ": " + v.name
	}
	return errcode.ConfigInvalid.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

// entry is a map's value, on the line of its key.
type entry struct {
	value
	key string
	// plain is false for a key that may be a piece of a secret, as a missing
	// space or a comma in a password would make.
	plain bool
}

// entries lists a map in order. Keys from a merge (<<) come after its own, which win.
func (v value) entries() ([]entry, error) {
	if v.isNull() {
		return nil, nil
	}
	if v.node.Kind != yaml.MappingNode {
		return nil, v.errorf("expected keys and values, written as key: value")
	}
	var list []entry
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key, child := v.at(pair[0]), v.at(pair[1])
		if key.node.ShortTag() == "!!merge" {
			if child.node.Kind == yaml.SequenceNode {
				merged = append(merged, child.node.Content...)
			} else {
				merged = append(merged, pair[1])
			}
			continue
		}
		e := entry{value: child, key: key.node.Value}
		e.line = key.line
		e.plain = isWord(e.key) && (!e.isNull() || v.node.Style&yaml.FlowStyle == 0)
		if e.plain {
			e.name = strings.TrimPrefix(v.name+"."+e.key, ".")
		}
		if first, repeated := lines[e.key]; repeated {
			return nil, e.errorf("the key is set twice, first on line %d", first)
		}
		lines[e.key], list = e.line, append(list, e)
	}
	for _, node := range merged {
		more, err := v.at(node).entries()
		if err != nil {
			return nil, err
		}
		for _, e := range more {
			if _, own := lines[e.key]; !own {
				lines[e.key], list = e.line, append(list, e)
			}
		}
	}
	return list, nil
}

func isWord(s string) bool {
	return s != "" && len(s) <= 128 && strings.Trim(strings.ToLower(s), "abcdefghijklmnopqrstuvwxyz0123456789._-") == ""
}

// fields reads a map that has only known keys, and all the required ones.
func (v value) fields(known fields, required ...string) error {
	entries, err := v.entries()
	if err != nil {
		return err
	}
	for _, e := range entries {
		read, ok := known[e.key]
		if !ok {
			hint := ""
			if !e.plain {
				hint = " (is a space missing after a colon, or are quotes missing around a value?)"
			}
			return e.errorf("unknown key%s; the keys here are %s", hint, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
		if err := read(e.value); err != nil {
			return err
		}
		required = slices.DeleteFunc(required, func(key string) bool { return key == e.key })
	}
	if len(required) > 0 {
		return v.errorf("%s is missing", required[0])
	}
	return nil
}

// text returns a single value with each ${VAR} replaced. That happens after
// parsing and only once, so a variable can hold anything. $${ is a literal ${.
func (v value) text() (string, error) {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		return "", v.errorf("expected a single value, not a list or a map")
	case v.isNull():
		return "", nil
	case !strings.HasPrefix(v.node.ShortTag(), "!!") || v.node.Anchor != "" && v.node.Value == "":
		return "", v.errorf("a value that starts with ! or & needs quotes")
	}
	var out strings.Builder
	for rest := v.node.Value; ; {
		before, after, found := strings.Cut(rest, "${")
		before, escaped := strings.CutSuffix(before, "$")
		if !found {
			return out.String() + rest, nil
		}
		out.WriteString(before)
		if rest = after; escaped {
			out.WriteString("${")
			continue
		}
		name, after, closed := strings.Cut(after, "}")
		if !closed || !isWord(name) || strings.ContainsAny(name, ".-") {
			return "", v.errorf("write a variable as ${NAME}, with letters, digits and _, and a literal ${ as $${")
		}
		replacement, set := v.doc.lookup(name)
		if !set {
			return "", v.errorf("the variable %s is not set", name)
		}
		if out.WriteString(replacement); out.Len() > maxFileBytes {
			return "", v.errorf("with its variables replaced, the value is over the limit of 1 MiB")
		}
		rest = after
	}
}
