package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/errcode"
)

// settings are the flags that every command takes. A flag beats the
// environment, which beats the config file.
type settings struct {
	server, token, caFile    string
	configFile, dlq, dataDir string
	output                   string
	// emptyVariable names an empty variable that would have chosen the store.
	emptyVariable string
}

// Flag annotations.
const (
	fromEnv    = "variable"
	mayBeEmpty = "may be empty"
)

func (a *app) addGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	envFlag(flags, &a.server, "server", "`URL` of a running parsec serve")
	envFlag(flags, &a.token, "token", "the server's bearer `TOKEN`")
	envFlag(flags, &a.caFile, "ca-file", "PEM `FILE` of the certificates to trust for --server")
	envFlag(flags, &a.configFile, "config", "YAML config `FILE`")
	envFlag(flags, &a.dlq, "dlq", "`URL` of the store: bolt:PATH, redis://…, postgres://… or memory:")
	envFlag(flags, &a.dataDir, "data-dir", "`DIR` for the default store, the token and the audit log")
	envFlag(flags, &a.output, "output", "`FORMAT` of results: json (the default) or table")
	flags.Bool("json", false, "the same as --output json; with no command, print the status")
	root.MarkFlagsMutuallyExclusive("server", "dlq")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "table"}, cobra.ShellCompDirectiveNoFileComp))
}

// envFlag adds a flag that a PARSEC_ variable can also set.
func envFlag(flags *pflag.FlagSet, to *string, name, usage string) {
	variable := "PARSEC_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	shorthand := map[string]string{"output": "o"}[name]
	flags.StringVarP(to, name, shorthand, "", usage+" ["+variable+"]")
	_ = flags.SetAnnotation(name, fromEnv, []string{variable})
}

func allowEmpty(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = flags.SetAnnotation(name, mayBeEmpty, []string{})
	}
}

// resolveFlags checks the flags, and fills those that were not given from the environment.
func (a *app) resolveFlags(cmd *cobra.Command) (err error) {
	flags := cmd.Flags()
	location := []string{"server", "dlq", "config", "data-dir"}
	flags.VisitAll(func(f *pflag.Flag) {
		_, lenient := f.Annotations[mayBeEmpty]
		if f.Changed && !lenient && f.Value.Type() == "string" && config.Trim(f.Value.String()) == "" {
			err = usagef("--%s is empty; is a shell variable unset?", f.Name)
		}
		for _, variable := range f.Annotations[fromEnv] {
			_ = f.Value.Set(config.Trim(f.Value.String()))
			value, set := a.LookupEnv(variable)
			if value = config.Trim(value); value != "" && !f.Changed {
				_ = f.Value.Set(value)
			} else if set && value == "" && slices.Contains(location, f.Name) {
				a.emptyVariable = variable
			}
		}
		if takes, _ := pflag.UnquoteUsage(f); slices.Contains([]string{"FILE", "DIR", "SINK"}, takes) && isURL(f.Value.String()) {
			err = misplacedURL("--" + f.Name)
		}
	})
	if flags.Changed("dlq") {
		a.server = ""
	}
	if a.server != "" || a.dlq != "" || slices.ContainsFunc(location, flags.Changed) {
		a.emptyVariable = ""
	}
	a.output = strings.ToLower(cmp.Or(a.output, "json"))
	if json, _ := flags.GetBool("json"); json {
		if flags.Changed("output") && a.output != "json" {
			return usagef("--json and --output disagree; keep one")
		}
		a.output = "json"
	}
	if a.output != "json" && a.output != "table" {
		return usagef("--output is %.20q; it must be json or table", a.output)
	}
	err = cmp.Or(err, cmd.ValidateRequiredFlags(), exclusive(cmd))
	a.started = err == nil
	return err
}

// exclusive words cobra's refusal of flags that cannot go together.
func exclusive(cmd *cobra.Command) error {
	err := cmd.ValidateFlagGroups()
	if err == nil {
		return nil
	}
	_, set, _ := strings.Cut(err.Error(), "; [")
	set, _, _ = strings.Cut(set, "]")
	return usagef("--%s cannot go together; keep one", strings.ReplaceAll(set, " ", " and --"))
}

// checkTarget keeps an empty variable from aiming a bulk action at another store.
func (a *app) checkTarget() error {
	if a.emptyVariable != "" {
		return usagef("%s is set but empty, so this could reach the wrong store; set it, or unset it", a.emptyVariable)
	}
	return nil
}

// loadConfig sets a.config, once.
func (a *app) loadConfig() (err error) {
	if a.config == nil {
		a.config, err = a.readConfig()
	}
	return err
}

// readConfig reads the config file, if there is one, and puts the flags that
// choose a store over it.
func (a *app) readConfig() (cfg *config.Config, err error) {
	cfg = &config.Config{}
	if a.configFile != "" {
		if cfg, err = config.Load(a.configFile, a.LookupEnv); err != nil {
			return nil, err
		}
	}
	if cfg.DataDir = cmp.Or(a.dataDir, cfg.DataDir); cfg.DataDir == "" {
		if cfg.DataDir, err = a.defaultDataDir(); err != nil {
			return nil, errcode.ConfigInvalid.Errorf("there is no default data directory (%w); give --data-dir", err)
		}
	}
	if cfg.DataDir, err = filepath.Abs(cfg.DataDir); err != nil {
		return nil, err
	}
	if a.dlq != "" && absoluteURL(a.dlq) != cfg.DLQ {
		// The file's outbox belongs with the file's own DLQ.
		if cfg.DLQ != "" {
			cfg.Outbox = ""
		}
		cfg.DLQ = absoluteURL(a.dlq)
	}
	cfg.AuditLog = cmp.Or(cfg.AuditLog, filepath.Join(cfg.DataDir, "audit.log"))
	return cfg, nil
}

func absoluteURL(url string) string {
	dir, _ := os.Getwd()
	return config.ResolveURL(dir, url)
}

func (a *app) defaultDataDir() (string, error) {
	if dir, _ := a.LookupEnv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "parsec"), nil
	}
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		dir, err := os.UserConfigDir()
		return filepath.Join(dir, "parsec"), err
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share", "parsec"), err
}

// storeURL is the store that the command names, or else the data directory's own.
func (a *app) storeURL() string {
	return cmp.Or(a.config.DLQ, config.BoltURL(filepath.Join(a.config.DataDir, "dlq.db")))
}
