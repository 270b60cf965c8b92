package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node"
)

// settingFlags are the ways to configure a node on the command line.
type settingFlags struct {
	file, dataDir, listen string
	set                   []string
	sync                  bool
	console               node.ConsoleOptions
	given                 func(flag string) bool
}

func (f *settingFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.file, "config", "", "a settings `file` in the syntax and names of Kafka's server.properties")
	flags.StringVar(&f.dataDir, "data-dir", "", "the data `directory` (default ./millrace-data)")
	flags.StringVar(&f.listen, "listen", "", "the `host:port` of the first client listener (default 127.0.0.1:9092)")
	flags.StringArrayVar(&f.set, "set", nil, "one setting as `key=value`; may be repeated")
	flags.BoolVar(&f.sync, "sync", true, "put every write on disk before acknowledging it; with --sync=false a power cut can lose the last writes")
	f.given = flags.Changed
	flags.StringVar(&f.console.Address, "console", "127.0.0.1:9080", "the `host:port` of the web console, health checks and metrics, or off")
	flags.StringArrayVar(&f.console.Hosts, "console-host", nil, "another `name` that the console answers to; may be repeated")
	flags.BoolVar(&f.console.Public, "console-public", false, "let the console listen beyond loopback even if nobody has to log in")
	flags.BoolVar(&f.console.Proxied, "console-proxied", false, "let the console take passwords over plain HTTP, from a proxy that adds TLS")
	flags.StringVar(&f.console.Monitor, "monitor", "", "a `host:port` that serves only health checks and metrics, with no login")
	_ = cmd.MarkFlagFilename("config", "properties")
	_ = cmd.MarkFlagDirname("data-dir")
}

func (f *settingFlags) consoleOptions(cmd *cobra.Command) node.ConsoleOptions {
	console := f.console
	// Several nodes on one machine must all start on their defaults.
	console.Optional = !cmd.Flags().Changed("console")
	if console.Address == "off" {
		console.Address = ""
	}
	return console
}

// load takes the command's arguments, where a file may stand as it does for
// Kafka's start script.
func (f *settingFlags) load(args []string) (*config.Node, error) {
	sources := config.Sources{File: f.file, Environment: os.Environ(), Flags: map[string]string{}, DataDir: f.dataDir, Listen: f.listen}
	if len(args) > 0 {
		if f.file != "" {
			return nil, fmt.Errorf("two settings files are named, %q and %q; keep one", f.file, args[0])
		}
		sources.File = args[0]
	}
	for _, setting := range f.set {
		key, value, ok := strings.Cut(setting, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return nil, fmt.Errorf("--set %q is not a setting; write it as key=value", setting)
		}
		sources.Flags[key] = value
	}
	if f.given("sync") {
		sources.Flags[config.SyncSetting] = config.SyncValue(f.sync)
	}
	return config.Load(sources)
}
