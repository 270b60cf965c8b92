package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/sandbox"
)

// sandboxCommand is what the JVM and Python test libraries run.
func sandboxCommand() *cobra.Command {
	o := sandbox.Options{Settings: map[string]string{}, NodeSettings: map[int]map[string]string{}}
	var settings []string
	cmd := &cobra.Command{
		Use: "sandbox", Short: "Run a test library's cluster until standard input ends", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			sandbox.Detach()
			for _, setting := range settings {
				if err := addSandboxSetting(o, setting); err != nil {
					return err
				}
			}
			if o.Binary, err = os.Executable(); err != nil {
				return err
			}
			o.Log = cmd.ErrOrStderr()
			return sandbox.Run(cmd.Context(), o, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
	cmd.Flags().IntVar(&o.Nodes, "nodes", 1, "how many nodes")
	cmd.Flags().StringVar(&o.Parent, "parent", "", "the `directory` to work under")
	cmd.Flags().StringArrayVar(&settings, "set", nil, "a setting as `ID:key=value`, where the id 0 is every node")
	cmd.AddCommand(&cobra.Command{
		Use: "vanish", Short: "Remove this binary and its directory once standard input ends", Args: cobra.NoArgs,
		RunE: vanish,
	})
	return cmd
}

func addSandboxSetting(o sandbox.Options, setting string) error {
	node, rest, _ := strings.Cut(setting, ":")
	name, value, ok := strings.Cut(rest, "=")
	id, err := strconv.Atoi(node)
	switch {
	case !ok || err != nil:
		return fmt.Errorf("--set %q is not a setting; write it as ID:key=value", setting)
	case id == 0:
		o.Settings[name] = value
	case o.NodeSettings[id] == nil:
		o.NodeSettings[id] = map[string]string{name: value}
	default:
		o.NodeSettings[id][name] = value
	}
	return nil
}

// vanish cleans up after a JVM that has unpacked the binary from its jar.
func vanish(cmd *cobra.Command, _ []string) error {
	sandbox.Detach()
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	dir := filepath.Dir(binary)
	if !strings.HasPrefix(filepath.Base(dir), "millrace-binary-") {
		return fmt.Errorf("%s was not unpacked by a test library, so it stays", binary)
	}
	select {
	case <-inputEnded(cmd):
	case <-cmd.Context().Done():
	}
	if err := os.Remove(binary); err != nil {
		return err
	}
	return os.Remove(dir)
}

func inputEnded(cmd *cobra.Command) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, cmd.InOrStdin()) // An error is an end too.
		close(ended)
	}()
	return ended
}
