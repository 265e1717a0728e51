package cli

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gofrs/flock"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/errcode"
)

// A running server keeps two files in the data directory: server-ID.json, which
// says how to reach it, and server-ID.lock, which it locks first. The system
// drops the lock when the process dies, and no later server has the same ID, so
// while the lock is held the port in the file is still that server's.

// serverInfo tells commands how to reach a server.
type serverInfo struct {
	// URL has a name from the server's certificate, which may resolve to another
	// machine. Address is the one to connect to.
	URL     string `json:"url"`
	Address string `json:"address"`
	// Token is made for one run of the server.
	Token  string `json:"token"`
	CAFile string `json:"ca_file,omitempty"`
	// Store is storeKey of the server's DLQ.
	Store string `json:"store"`
}

// storeKey is equal for URLs of the same store. Passwords are left out of it,
// since a guess could be checked against a digest.
func storeKey(url string) string {
	if strings.HasPrefix(url, "bolt:") {
		url, _, _ = strings.Cut(url, "?")
	}
	url = regexp.MustCompile(`^([^:/]+://[^:/?]*):[^/?]*@`).ReplaceAllString(url, "$1@")
	url = regexp.MustCompile(`(?i)([?&]\w*password=)[^&]*`).ReplaceAllString(url, "$1")
	sum := sha256.Sum256([]byte(url))
	return hex.EncodeToString(sum[:])
}

// announce writes a server's files, which withdraw removes, and removes those of dead servers.
func announce(dir string, info serverInfo) (withdraw func(), err error) {
	if err := makeDataDir(dir); err != nil {
		return nil, err
	}
	names, err := serverFiles(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !isAlive(name) {
			removeServerFiles(name)
		}
	}
	name := filepath.Join(dir, "server-"+strings.ToLower(rand.Text()[:12]))
	lock := flock.New(name + ".lock")
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	withdraw = func() {
		_ = lock.Close()
		removeServerFiles(name)
	}
	data, _ := json.Marshal(info)
	if err := writePrivate(name+".json", data); err != nil {
		withdraw()
		return nil, err
	}
	return withdraw, nil
}

// findServer returns a server that is running from dir, on the
// given store unless that is empty. It returns nil if there is none.
func findServer(dir, storeURL string) (found *serverInfo, _ error) {
	servers, err := runningServers(dir, storeURL)
	for _, info := range servers {
		if found != nil && found.Store != info.Store {
			return nil, errcode.ConfigInvalid.Errorf("servers on different stores are running from %s, at %s and %s; choose one with --server or --dlq", dir, found.URL, info.URL)
		}
		found = &info
	}
	return found, err
}

// runningServers returns all the servers that findServer chooses from.
func runningServers(dir, storeURL string) (servers []serverInfo, _ error) {
	names, err := serverFiles(dir)
	if err != nil && storeURL == "" {
		return nil, errcode.ConfigInvalid.Errorf("cannot read the data directory: %w", err)
	}
	for _, name := range names {
		var info serverInfo
		data, err := os.ReadFile(name + ".json")
		if err == nil && json.Unmarshal(data, &info) == nil && isAlive(name) && (storeURL == "" || info.Store == storeKey(storeURL)) {
			servers = append(servers, info)
		}
	}
	return servers, nil
}

// serverFiles lists the paths of the servers' files in dir, without their extension.
func serverFiles(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if matches, _ := filepath.Match("server-????????????.json", entry.Name()); matches {
			names = append(names, filepath.Join(dir, strings.TrimSuffix(entry.Name(), ".json")))
		}
	}
	return names, err
}

func isAlive(name string) bool {
	lock := flock.New(name+".lock", flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

func removeServerFiles(name string) {
	_ = os.Remove(name + ".json")
	_ = os.Remove(name + ".lock")
}

// generatedToken returns the token kept in dir, and makes one if there is none.
func generatedToken(dir string) (token, path string, err error) {
	if err := makeDataDir(dir); err != nil {
		return "", "", err
	}
	path = generatedTokenPath(dir)
	data, err := os.ReadFile(path)
	if token = config.Trim(string(data)); token == "" && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		token = rand.Text()
		err = writePrivate(path, []byte(token+"\n"))
	}
	if err != nil {
		return "", "", errcode.ConfigInvalid.Errorf("cannot keep a generated token: %w; give --token", err)
	}
	return token, path, nil
}

func generatedTokenPath(dir string) string { return filepath.Join(dir, "token") }

// writePrivate writes a file with mode 0600, which appears whole or not at all.
func writePrivate(path string, data []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".parsec-new-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temp.Name()) }()
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
