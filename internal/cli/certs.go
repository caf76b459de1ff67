package cli

import (
	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/ui/term"
)

type certsCommand struct {
	*app
	dir    string
	hosts  []string
	output outputFlags
}

func (a *app) newCerts() *cobra.Command {
	c := &certsCommand{app: a}
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Write the local webhook's certificate, with no cluster",
		Args:  cobra.NoArgs,
		RunE:  c.run,
	}
	flags := cmd.Flags()
	certDirFlag(flags, &c.dir)
	flags.StringSliceVar(&c.hosts, "host", nil, "further `names` or IP addresses for the certificate, beside loopback")
	c.output.define(flags)
	return cmd
}

func (c *certsCommand) run(cmd *cobra.Command, _ []string) error {
	if err := inherit(cmd, "cert-dir"); err != nil {
		return err
	}
	receipt, err := ensureCerts(c.dir, c.hosts...)
	if err != nil {
		return err
	}
	return c.print(c.output, func(p printer) error {
		if p.JSON {
			p.Printf("%s", records.Line(receipt))
		} else {
			p.Printf("%s\n", term.Clean(receipt.String()))
		}
		return nil
	})
}
