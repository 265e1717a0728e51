package config

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// mustBe refuses a setting that is no secret. It quotes what the file says,
// and never what a variable holds.
func (v value) mustBe(want string) error {
	if v.node.Value == "" || len(v.node.Value) > 24 {
		return v.errorf("it must be %s", want)
	}
	return v.errorf("it is %q, and must be %s", v.node.Value, want)
}

// Trim drops what comes with a secret or an address that was read from a file:
// space and line breaks around it, and a byte order mark.
func Trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}

// text trims a value, and refuses an empty one, since an empty variable would
// otherwise turn a secret or a store off in silence.
func text(to *string) reader {
	return func(v value) (err error) {
		*to, err = v.text()
		if *to = Trim(*to); err == nil && *to == "" {
			return v.errorf("it is empty; give it a value, or remove it")
		}
		return err
	}
}

// parsed makes a reader from a function that takes lower-case text.
func parsed[T any](to *T, want string, parse func(string) (T, bool)) reader {
	return func(v value) error {
		if v.node.Kind != yaml.ScalarNode {
			return v.mustBe(want)
		}
		s, err := v.text()
		if err != nil {
			return err
		}
		result, ok := parse(strings.ToLower(Trim(s)))
		if !ok {
			return v.mustBe(want)
		}
		*to = result
		return nil
	}
}

func choice[T ~string](to *T, choices ...string) reader {
	return parsed(to, "one of "+strings.Join(choices, ", "), func(s string) (T, bool) {
		return T(s), slices.Contains(choices, s)
	})
}

func boolean(to *bool) reader {
	return parsed(to, "true or false", func(s string) (bool, bool) {
		on, known := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[s]
		return on, known
	})
}

func count(to *int, most int) reader {
	want := fmt.Sprintf("a whole number from 1 to %d", most)
	if most == math.MaxInt32 {
		want = "a whole number, at least 1"
	}
	return parsed(to, want, func(s string) (int, bool) {
		n, err := strconv.Atoi(strings.ReplaceAll(s, "_", ""))
		return n, err == nil && n >= 1 && n <= most
	})
}

func positive(to *float64) reader {
	return parsed(to, "a number above zero; leave it out for no limit", func(s string) (float64, bool) {
		n, err := strconv.ParseFloat(s, 64)
		return n, err == nil && n > 0 && n <= math.MaxFloat64
	})
}

// zeroMeans reads a number whose 0 the library spells as off, since there a
// zero takes the default.
func zeroMeans(off float64, to *float64, most float64, want string) reader {
	return parsed(to, want, func(s string) (float64, bool) {
		n, err := strconv.ParseFloat(s, 64)
		if err == nil && n == 0 {
			return off, true
		}
		return n, err == nil && n > 0 && n <= most
	})
}

func duration(to *time.Duration) reader {
	return parsed(to, "a time above zero with its unit, such as 500ms, 30s, 2h or 3d", func(s string) (time.Duration, bool) {
		if days, err := strconv.ParseUint(strings.TrimSuffix(s, "d"), 10, 16); err == nil && strings.HasSuffix(s, "d") {
			s = fmt.Sprintf("%dh", days*24)
		}
		d, err := time.ParseDuration(strings.ReplaceAll(s, " ", ""))
		return d, err == nil && d > 0
	})
}

func byteSize[T int | int64](to *T) reader {
	return parsed(to, "a number of bytes, or a size such as 512KiB, 16MiB or 2GiB", func(s string) (T, bool) {
		parts := regexp.MustCompile(`^([0-9_]{1,13}) ?(b|[kmg]i?b|)$`).FindStringSubmatch(s)
		if parts == nil {
			return 0, false
		}
		n, err := strconv.ParseInt(strings.ReplaceAll(parts[1], "_", ""), 10, 64)
		unit := map[string]int64{"": 1, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "kb": 1e3, "mb": 1e6, "gb": 1e9}[parts[2]]
		return T(n * unit), err == nil && n > 0 && n <= math.MaxInt64/unit
	})
}

// each reads a list.
func each(read reader) reader {
	return func(v value) error {
		if !v.isNull() && v.node.Kind != yaml.SequenceNode {
			return v.errorf("expected a list, with - before each entry")
		}
		for i, node := range v.node.Content {
			item := v.at(node)
			item.name = fmt.Sprintf("%s[%d]", v.name, i)
			if err := read(item); err != nil {
				return err
			}
		}
		return nil
	}
}

func textList(to *[]string) reader {
	return each(func(v value) error {
		*to = append(*to, "")
		return text(&(*to)[len(*to)-1])(v)
	})
}

func textMap(to *map[string]string) reader {
	return func(v value) error {
		entries, err := v.entries()
		*to = map[string]string{}
		for _, e := range entries {
			var s string
			if err := text(&s)(e.value); err != nil {
				return err
			}
			(*to)[e.key] = s
		}
		return err
	}
}

// feature reads true, false, or a map of settings, which means true.
func feature[T any](to **T, known func(*T) fields) reader {
	return func(v value) (err error) {
		settings, on := new(T), true
		if v.node.Kind == yaml.MappingNode {
			err = v.fields(known(settings))
		} else {
			err = boolean(&on)(v)
		}
		if on {
			*to = settings
		}
		return err
	}
}
