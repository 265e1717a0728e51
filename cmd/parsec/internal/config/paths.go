package config

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
)

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func filePath(to *string) reader {
	return func(v value) error {
		err := text(to)(v)
		*to = resolve(v.doc.dir, *to)
		return err
	}
}

func storeURL(to *string) reader {
	return func(v value) error {
		err := text(to)(v)
		*to = ResolveURL(v.doc.dir, *to)
		family, _, _ := strings.Cut(strings.ToLower(*to), ":")
		if err == nil && !regexp.MustCompile(`^(memory|bolt|postgres(ql)?|rediss?(\+\w+)?)$`).MatchString(family) {
			return v.errorf("it must start with bolt:, redis://, postgres:// or memory:")
		}
		return err
	}
}

// BoltURL returns the URL of the bolt store at path.
func BoltURL(path string) string {
	if strings.Contains(path, "?") || strings.HasPrefix(path, "//") {
		return "bolt://" + url.PathEscape(path)
	}
	return "bolt:" + path
}

// ResolveURL returns a store's URL with the paths in it taken from dir: a bolt
// file, a socket, or the certificates of a Redis or Postgres.
func ResolveURL(dir, raw string) string {
	raw = Trim(raw)
	location, query, hasQuery := strings.Cut(raw, "?")
	if scheme, path, _ := strings.Cut(location, ":"); strings.EqualFold(scheme, "bolt") {
		if encoded, ok := strings.CutPrefix(path, "//"); ok {
			path, _ = url.PathUnescape(encoded)
		}
		// A Windows long path is cut at its question mark above, and is absolute.
		if path == "" || path == `\\` || filepath.VolumeName(strings.TrimPrefix(path, "/")) != "" {
			return raw
		}
		location = BoltURL(filepath.Clean(resolve(dir, path)))
	}
	if parts := regexp.MustCompile(`(?i)^(redis\+unix://(?:[^/]*@)?)([^/@][^@]*)$`).FindStringSubmatch(location); parts != nil {
		if path, err := url.PathUnescape(parts[2]); err == nil {
			location = parts[1] + (&url.URL{Path: filepath.ToSlash(resolve(dir, path))}).EscapedPath()
		}
	}
	if !hasQuery {
		return location
	}
	options := strings.Split(query, "&")
	for i, option := range options {
		name, encoded, _ := strings.Cut(option, "=")
		path, err := url.QueryUnescape(encoded)
		isFile := regexp.MustCompile(`^(sslrootcert|sslcert|sslkey|passfile|\w+_file)$`).MatchString(name)
		if isFile && err == nil && path != "" && path != "system" {
			options[i] = name + "=" + strings.ReplaceAll(url.QueryEscape(resolve(dir, path)), "+", "%20")
		}
	}
	return location + "?" + strings.Join(options, "&")
}
