package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/ui/term"
)

func certDirFlag(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "cert-dir", "", "the `directory` for the webhook's tls.crt and tls.key (default: the one that controller-runtime reads)")
}

func loadCA() (*certs.CA, error) {
	dir, err := state.Locate()
	if err != nil {
		return nil, err
	}
	return certs.LoadCA(dir.CA(), time.Now())
}

func ensureCerts(dir string, hosts ...string) (certs.Receipt, error) {
	ca, err := loadCA()
	if err != nil {
		return certs.Receipt{}, err
	}
	return ca.Ensure(cmp.Or(dir, certs.DefaultDir()), time.Now(), hosts...)
}

func newCerts() *cobra.Command {
	var dir string
	var hosts []string
	var output outputFormat
	cmd := &cobra.Command{
		Use: "certs", Short: "Write the local webhook's certificate, with no cluster", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := inherit(cmd, "cert-dir"); err != nil {
				return err
			}
			receipt, err := ensureCerts(dir, hosts...)
			if err != nil {
				return err
			}
			return printing(output, false, func(p *term.Printer, _ func() error) error {
				if p.JSON {
					p.Printf("%s", records.Line(receipt))
				} else {
					p.Printf("%s\n", term.Clean(receipt.String()))
				}
				return nil
			})
		},
	}
	certDirFlag(cmd.Flags(), &dir)
	cmd.Flags().StringSliceVar(&hosts, "host", nil, "further `names` or IP addresses for the certificate, beside loopback")
	outputFlag(cmd.Flags(), &output)
	return cmd
}
