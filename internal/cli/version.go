package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in a release build.
var version string

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			name := version
			if build, ok := debug.ReadBuildInfo(); ok && name == "" {
				name = build.Main.Version
			}
			fmt.Fprintf(cmd.OutOrStdout(), "millrace %s %s %s/%s\n", name, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
