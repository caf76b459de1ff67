package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/ui/term"
)

// release is set by the linker in a release build, and never changes.
var release string

// versionLine falls back on what Go stamps from the module or the repository.
func versionLine() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}

func newVersion() *cobra.Command {
	var output outputFormat
	cmd := &cobra.Command{
		Use: "version", Short: "Print whdev's version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return printing(output, false, func(p *term.Printer, _ func() error) error {
				platform := fmt.Sprintf("%s/%s", runtime.GOOS, runtime.GOARCH)
				if p.JSON {
					p.Printf("%s", records.Line(map[string]string{"version": versionLine(), "platform": platform, "go": runtime.Version()}))
				} else {
					p.Printf("whdev %s %s\n", versionLine(), platform)
				}
				return nil
			})
		},
	}
	outputFlag(cmd.Flags(), &output)
	return cmd
}
