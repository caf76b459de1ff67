package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
)

// versionOf falls back on what Go stamps from the module or the repository.
func versionOf(release string) string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}

type versionEvent struct {
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Version  string `json:"version"`
}

func (a *app) newVersion() *cobra.Command {
	var output outputFlags
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print whdev's version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.print(output, a.printVersion)
		},
	}
	output.define(cmd.Flags())
	return cmd
}

func (a *app) printVersion(p printer) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if p.JSON {
		p.Printf("%s", records.Line(versionEvent{Go: runtime.Version(), Platform: platform, Version: a.version}))
	} else {
		p.Printf("whdev %s %s\n", a.version, platform)
	}
	return nil
}
