package consumer

import (
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
)

// form is a kind of source, spelt as the TYPE command spells it.
type form string

const (
	streamForm  form = "stream"
	listForm    form = "list"
	channelForm form = "channel"
)

// Source is a place in Redis that messages come from.
type Source struct {
	form  form
	key   string
	group string
}

// Stream is a stream, read through a consumer group. A Publisher ignores the group.
func Stream(key, group string) Source { return Source{streamForm, key, group} }

// List is a list that producers LPUSH to.
func List(key string) Source { return Source{form: listForm, key: key} }

// Channel is a Pub/Sub channel.
func Channel(name string) Source { return Source{form: channelForm, key: name} }

// Form is "stream", "list" or "channel".
func (s Source) Form() string { return string(s.form) }

// Key is the name of the stream, list or channel.
func (s Source) Key() string { return s.key }

// Group is a stream's consumer group.
func (s Source) Group() string { return s.group }

// String names the source in logs, errors and status, as "list:refunds" or
// "stream:payments/billing".
func (s Source) String() string {
	if s.group == "" {
		return fmt.Sprintf("%s:%s", s.form, s.key)
	}
	return fmt.Sprintf("%s:%s/%s", s.form, s.key, s.group)
}

// own names a key that Parsec keeps for this source, in the source's hash slot.
func (s Source) own(name string) string {
	if s.group != "" {
		name = s.group + ":" + name
	}
	if hashTag(s.key) != s.key {
		// The dot keeps the keys of "{k}" apart from those of "k".
		return s.key + ".parsec:" + name
	}
	return "{" + s.key + "}:parsec:" + name
}

// check refuses a name that cannot be used through client.
func (s Source) check(client redis.UniversalClient) error {
	switch {
	case client == nil:
		return errcode.ConfigInvalid.Errorf("the Redis client is nil")
	case s.key == "":
		return errcode.ConfigInvalid.Errorf("the name of a stream, list or channel is empty")
	case !shareSlot(client, s.key, s.own("")):
		return errcode.ConfigInvalid.Errorf("%q has a '}' but no hash tag, so no other key can share its slot; rename it", s.key)
	}
	return nil
}

// checkGroup refuses a stream that names no reader.
func (s Source) checkGroup() error {
	if s.form == streamForm && s.group == "" {
		return errcode.ConfigInvalid.Errorf("the stream %q needs the name of a consumer group", s.key)
	}
	return nil
}

// shareSlot reports whether one script is sure to reach both keys.
func shareSlot(client redis.UniversalClient, a, b string) bool {
	_, single := client.(*redis.Client)
	return single || hashTag(a) == hashTag(b)
}

// hashTag is the part of key that decides its slot.
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}
