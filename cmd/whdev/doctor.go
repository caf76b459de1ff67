package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/doctor"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

type doctorFlags struct {
	selection kube.Selection
	files     []string
	pasted    string
	live      bool
	output    outputFormat
}

func newDoctor() *cobra.Command {
	var o doctorFlags
	cmd := &cobra.Command{
		Use: "doctor [NAME]", Short: "Find broken webhook set-ups in a cluster, or in manifests", Args: cobra.MaximumNArgs(1),
		Long: `Follow each webhook and conversion webhook through its Service, pods and certificate, and try a dry run. It changes
nothing. NAME is a configuration, a webhook or crd/NAME. The status is 1 if an error is found.`,
		Example: "  whdev doctor\n  whdev doctor -f config/default\n  kubectl apply -f pod.yaml 2>&1 | whdev doctor --error -",
		RunE:    o.examine,
	}
	f := cmd.Flags()
	f.StringArrayVarP(&o.files, "filename", "f", nil, "check this `file`, directory, kustomization or -, with no cluster; repeatable")
	f.BoolVar(&o.live, "live", false, "with -f, also compare with the cluster; --context and --kubeconfig imply it")
	f.StringVar(&o.pasted, "error", "", "check the webhook that this error `text` is about; - or no text reads it from stdin")
	f.Lookup("error").NoOptDefVal = "-"
	clusterFlags(f, &o.selection)
	outputFlag(f, &o.output)
	return cmd
}

func (o *doctorFlags) examine(cmd *cobra.Command, args []string) (err error) {
	name := cmp.Or(append(args, "")...)
	var report doctor.Report
	switch {
	case cmd.Flags().Changed("error") && len(o.files) > 0:
		return usagef("--error looks in the cluster; leave out -f")
	case cmd.Flags().Changed("error"):
		report, err = o.fromError(cmd, cmp.Or(name, o.pasted))
	case len(o.files) > 0:
		report, err = o.fromFiles(cmd, name)
	default:
		if piped := pipedError(name); piped != "" {
			report, err = o.fromError(cmd, piped)
			break
		}
		var client *kube.Client
		var found inventory.Inventory
		if client, found, err = o.survey(cmd); err == nil {
			report, err = doctor.Cluster(cmd.Context(), client, found, name)
		}
	}
	if err != nil {
		return err
	}
	return printing(o.output, false, func(p *term.Printer, flush func() error) error {
		p.Findings(report.Findings)
		if err := flush(); err != nil {
			return err
		}
		count := func(severity findings.Severity) int {
			return len(slices.DeleteFunc(slices.Clone(report.Findings), func(f findings.Finding) bool { return f.Severity != severity }))
		}
		examined := "the error's text alone"
		if report.Owners > 0 || len(report.Findings) == 0 {
			examined = words.Count(report.Webhooks, "webhook")
		}
		say("%s and %s, from %s.", words.Count(count(findings.Error), "error"), words.Count(count(findings.Warning), "warning"), examined)
		if findings.HasError(report.Findings) {
			return errFound
		}
		return nil
	})
}

func (o *doctorFlags) survey(cmd *cobra.Command) (*kube.Client, inventory.Inventory, error) {
	client, err := connect(cmd, &o.selection)
	if err == nil {
		err = client.Ping(cmd.Context())
	}
	if err != nil {
		return nil, inventory.Inventory{}, err
	}
	local, _ := state.Locate() // without it, every run is judged by its heartbeat
	found, err := inventory.TakeForDiagnosis(cmd.Context(), client, local)
	return client, found, err
}

func (o *doctorFlags) fromFiles(cmd *cobra.Command, name string) (doctor.Report, error) {
	input, err := manifests.NewReader(os.Stdin).Read(o.files)
	if err == nil && len(input.Configurations)+len(input.CRDs) == 0 {
		err = input.NoWebhooks()
	}
	var installed *doctor.Installed
	if err == nil && (o.live || o.selection != kube.Selection{}) {
		var client *kube.Client
		if client, err = connect(cmd, &o.selection); err == nil {
			installed, err = doctor.ReadInstalled(cmd.Context(), client)
		}
	}
	if err != nil {
		return doctor.Report{}, err
	}
	return doctor.Manifests(cmd.Context(), input, installed, name)
}

func (o *doctorFlags) fromError(cmd *cobra.Command, text string) (doctor.Report, error) {
	if text == "-" {
		if term.IsTerminal(os.Stdin) {
			say("Paste the error, then press Ctrl-D.")
		}
		pasted, err := manifests.ReadText(os.Stdin)
		if err != nil {
			return doctor.Report{}, err
		}
		text = string(pasted)
	}
	complaint := doctor.ParseError(text)
	if _, err := complaint.Report(); errors.Is(err, doctor.ErrNoWebhook) {
		return doctor.Report{}, err
	}
	client, found, err := o.survey(cmd)
	if err != nil {
		say("The cluster is not checked: %v", err)
		return complaint.Report()
	}
	return complaint.Examine(cmd.Context(), client, found)
}

// pipedError is an error about a webhook that comes on stdin within a moment.
// A pipe that stays open, as in many scripts, does not hold doctor up.
func pipedError(name string) string {
	info, err := os.Stdin.Stat()
	if name != "" || err != nil || info.Mode()&os.ModeCharDevice != 0 {
		return ""
	}
	read := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(os.Stdin, 1<<20)) // what cannot be read is no pasted error
		read <- string(text)
	}()
	select {
	case text := <-read:
		if _, err := doctor.ParseError(text).Report(); err == nil {
			return text
		}
	case <-time.After(time.Second / 2):
	}
	return ""
}
