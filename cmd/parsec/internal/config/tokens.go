package config

import (
	"slices"

	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/internal/sinkname"
)

func (c *Config) readTokens(v value) error {
	return each(func(v value) error {
		var t admin.Token
		err := v.fields(fields{
			"name":  text(&t.Name),
			"token": text(&t.Token),
			"role":  choice(&t.Role, string(admin.RoleManagement), string(admin.RoleRead), string(admin.RolePublish)),
			"sinks": sinkNames(&t.Sinks),
		}, "name", "token", "role")
		if err != nil {
			return err
		}
		for i, other := range c.Tokens {
			if other.Name == t.Name {
				return v.errorf("tokens[%d] has the same name, so the audit trail could not tell them apart", i)
			}
			if other.Token == t.Token {
				return v.errorf("tokens[%d] has the same token; give each its own", i)
			}
		}
		c.Tokens = append(c.Tokens, t)
		return nil
	})(v)
}

// sinkNames refuses an empty list, which would otherwise open every sink in silence.
func sinkNames(to *[]string) reader {
	return func(v value) error {
		switch err := textList(to)(v); {
		case err != nil:
			return err
		case len(*to) == 0:
			return v.errorf("it is empty; name some sinks, or remove it for all")
		case slices.ContainsFunc(*to, func(name string) bool { return sinkname.Check(name) != nil }):
			return v.errorf("a sink's name is 1 to 128 letters, digits, '.', '_' and '-'")
		}
		return nil
	}
}
