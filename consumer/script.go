package consumer

import (
	"embed"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// loadScript returns lua/<name>.lua, with the named libraries put after its first line, which holds its flags.
func loadScript(name string, libraries ...string) *redis.Script {
	read := func(name string) string {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are embedded, so the name is misspelt
		}
		return string(text)
	}
	flags, body, _ := strings.Cut(read(name), "\n")
	parts := []string{flags, read("base")}
	for _, library := range libraries {
		parts = append(parts, read(library))
	}
	return redis.NewScript(strings.Join(append(parts, body), "\n"))
}
