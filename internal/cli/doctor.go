package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/doctor"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

const (
	// pipeWait is how long doctor waits for an error on a pipe, which in many scripts just stays open.
	pipeWait = time.Second / 2
	// maxPipedError is far above any error's text.
	maxPipedError = 1 << 20
)

type doctorCommand struct {
	*app
	selection kube.Selection
	files     []string
	helm      manifests.Helm
	errorText string
	live      bool
	output    outputFlags

	// nothingExamined is set for an input that has no webhook, and so cannot pass.
	nothingExamined error
}

func (a *app) newDoctor() *cobra.Command {
	c := &doctorCommand{app: a}
	cmd := &cobra.Command{
		Use:   "doctor [NAME]",
		Short: "Find broken webhook set-ups in a cluster, or in manifests",
		Long: `Follow each admission and conversion webhook through its Service, pods and certificate, and try a
dry run. It changes nothing. NAME is a configuration, a webhook or crd/NAME.
The status is 1 if an error is found, or if the input of -f has no webhook.`,
		Example: `  whdev doctor
  whdev doctor -f config/default
  kubectl apply -f pod.yaml 2>&1 | whdev doctor --error -`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completer(offerConfigurations).complete,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&c.files, "filename", "f", nil,
		"check this `file`, directory, kustomization, Helm chart or -, with no cluster; repeatable")
	helmFlags(flags, &c.helm)
	flags.BoolVar(&c.live, "live", false, "with -f, also compare with the cluster; --context and --kubeconfig imply it")
	flags.StringVar(&c.errorText, "error", "",
		"check the webhook that this error `text` is about; - or no text reads it from stdin")
	flags.Lookup("error").NoOptDefVal = manifests.Stdin
	clusterFlags(flags, &c.selection)
	c.output.define(flags)
	return cmd
}

func (c *doctorCommand) run(cmd *cobra.Command, args []string) error {
	if err := c.helm.Check(c.files); err != nil {
		return usageError{err}
	}
	report, err := c.examine(cmd, cmp.Or(args...))
	if err != nil {
		return err
	}
	err = c.print(c.output, func(p printer) error {
		p.Findings(report.Findings)
		return nil
	})
	if err != nil && !isClosedOutput(err) { // the status is still that of the findings
		return err
	}
	if c.nothingExamined == nil || len(report.Findings) > 0 {
		c.summarize(report)
	}
	if findings.HasError(report.Findings) {
		return errFound
	}
	return c.nothingExamined
}

// examine takes the command's argument, or "" without one.
func (c *doctorCommand) examine(cmd *cobra.Command, argument string) (doctor.Report, error) {
	hasError := cmd.Flags().Changed("error")
	switch {
	case hasError && len(c.files) > 0:
		return doctor.Report{}, usagef("--error looks in the cluster; leave out -f")
	case hasError: // the flag needs no value, so one that follows it after a space is the argument
		return c.examineError(cmd, cmp.Or(argument, c.errorText))
	case len(c.files) > 0:
		return c.examineFiles(cmd, argument)
	}
	if argument == "" {
		if piped := c.pipedError(); piped != "" {
			return c.examineError(cmd, piped)
		}
	}
	client, found, err := c.takeInventory(cmd)
	if err != nil {
		return doctor.Report{}, err
	}
	return doctor.Cluster(cmd.Context(), client, found, argument)
}

func (c *doctorCommand) summarize(report doctor.Report) {
	counts := map[findings.Severity]int{}
	for _, finding := range report.Findings {
		counts[finding.Severity]++
	}
	examined := words.Count(report.Webhooks, "webhook")
	if report.Owners == 0 && len(report.Findings) > 0 {
		examined = "the error's text alone"
	}
	errorCount := words.Count(counts[findings.Error], "error")
	warningCount := words.Count(counts[findings.Warning], "warning")
	c.say("%s and %s, from %s.", errorCount, warningCount, examined)
}

func (c *doctorCommand) takeInventory(cmd *cobra.Command) (*kube.Client, inventory.Inventory, error) {
	client, err := connect(cmd, &c.selection)
	if err != nil {
		return nil, inventory.Inventory{}, err
	}
	if err := client.Ping(cmd.Context()); err != nil {
		return nil, inventory.Inventory{}, err
	}
	found, err := inventory.TakeForDiagnosis(cmd.Context(), client, localRuns())
	return client, found, err
}

func (c *doctorCommand) examineFiles(cmd *cobra.Command, name string) (doctor.Report, error) {
	input, err := manifests.NewReader(c.stdin).WithHelm(c.helm).Read(c.files)
	if err != nil {
		return doctor.Report{}, err
	}
	if len(input.Configurations) == 0 && len(input.CRDs) == 0 {
		return doctor.Report{}, input.NoWebhooks()
	}
	var installed *doctor.Installed
	if c.live || !c.selection.IsZero() {
		client, err := connect(cmd, &c.selection)
		if err != nil {
			return doctor.Report{}, err
		}
		installed, err = doctor.ReadInstalled(cmd.Context(), client)
		if err != nil {
			return doctor.Report{}, err
		}
	}
	report, err := doctor.Manifests(cmd.Context(), input, installed, name)
	switch {
	case report.Webhooks > 0:
	case name == "":
		c.nothingExamined = input.NoWebhooks()
	default:
		c.nothingExamined = fmt.Errorf("%s has no webhook to examine; name another, or none for all", name)
	}
	return report, err
}

func (c *doctorCommand) examineError(cmd *cobra.Command, text string) (doctor.Report, error) {
	if text == manifests.Stdin {
		if file, isFile := c.stdin.(*os.File); isFile && term.IsTerminal(file) {
			c.say("Paste the error, then press Ctrl-D.")
		}
		pasted, err := manifests.ReadText(c.stdin)
		if err != nil {
			return doctor.Report{}, err
		}
		text = string(pasted)
	}
	complaint := doctor.ParseError(text)
	if _, err := complaint.Report(); errors.Is(err, doctor.ErrNoWebhook) {
		return doctor.Report{}, err
	}
	client, found, err := c.takeInventory(cmd)
	if err != nil {
		c.say("The cluster is not checked: %v", err)
		return complaint.Report()
	}
	return complaint.Examine(cmd.Context(), client, found)
}

// pipedError is an error about a webhook that comes on stdin within a moment, or "".
func (c *doctorCommand) pipedError() string {
	if !isPipeOrFile(c.stdin) {
		return ""
	}
	read := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(c.stdin, maxPipedError)) // what cannot be read is no pasted error
		read <- string(text)
	}()
	select {
	case text := <-read:
		if _, err := doctor.ParseError(text).Report(); err == nil {
			return text
		}
	case <-time.After(pipeWait):
	}
	return ""
}

func isPipeOrFile(stdin io.Reader) bool {
	file, isFile := stdin.(*os.File)
	if !isFile {
		return true
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}
