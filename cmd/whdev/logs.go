package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/proxy"
)

func runFlag(flags *pflag.FlagSet, run *string) {
	flags.StringVar(run, "run", "", "the run of this `id` (default: the latest, from this directory if it has one)")
}

// moment is a time that may be written as an age.
type moment time.Time

func (m *moment) Type() string   { return "time" }
func (m *moment) String() string { return "" }

func (m *moment) Set(value string) error {
	if age, err := time.ParseDuration(value); err == nil {
		*m = moment(time.Now().Add(-age))
		return nil
	}
	for _, text := range []string{value, time.Now().Format(time.DateOnly) + " " + value} {
		for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
			if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
				*m = moment(at)
				return nil
			}
		}
	}
	return errors.New("write an age such as 10m, a time such as 14:30, or a date such as 2027-01-31T14:30:00Z")
}

type logsFlags struct {
	run             string
	filter          records.Filter
	follow, verbose bool
	output          outputFormat
}

func newLogs() *cobra.Command {
	var o logsFlags
	cmd := &cobra.Command{
		Use: "logs", Short: "Print a run's recorded calls", Args: cobra.NoArgs,
		Example: "  whdev logs --verdict failed --since 10m\n  whdev logs -f -o json",
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.print(cmd) },
	}
	f := cmd.Flags()
	runFlag(f, &o.run)
	f.BoolVarP(&o.follow, "follow", "f", false, "go on printing new calls until the run ends")
	f.StringVar(&o.filter.Webhook, "webhook", "", "only webhooks with this `text` in their name, or of this configuration")
	f.StringVar(&o.filter.Kind, "kind", "", "only objects of this `kind`")
	f.StringVarP(&o.filter.Namespace, "namespace", "n", "", "only the namespace of this `name`")
	f.StringVar((*string)(&o.filter.Verdict), "verdict", "", "only this `verdict`: allowed, patched, denied, converted or failed")
	f.StringVar(&o.filter.Finding, "finding", "", "only calls with a finding of this `code` or severity, or any")
	f.Var((*moment)(&o.filter.Since), "since", "only calls after this time or age")
	f.Var((*moment)(&o.filter.Until), "until", "only calls before this time or age")
	outputFlag(f, &o.output)
	verboseFlag(f, &o.verbose)
	return cmd
}

func verdicts() []string { return []string{"allowed", "patched", "denied", "converted", "failed"} }

func (o *logsFlags) print(cmd *cobra.Command) error {
	if o.filter.Verdict != "" && !slices.Contains(verdicts(), string(o.filter.Verdict)) {
		return usagef("--verdict %q: write allowed, patched, denied, converted or failed", o.filter.Verdict)
	}
	dir, run, err := findRun(o.run)
	if err != nil {
		return err
	}
	return printing(o.output, o.verbose, func(p *term.Printer, flush func() error) error {
		shown := 0
		visit := func(e records.Entry) error {
			if !o.filter.Picks(e.Summary) {
				return cmd.Context().Err()
			}
			shown++
			return cmp.Or(p.Entry(e), cmd.Context().Err())
		}
		late := func(u *records.Update) {
			if !p.JSON && len(u.Findings) == 0 {
				return
			}
			if call, err := records.Find(dir, run.ID, u.ID); err == nil && o.filter.Picks(&call.Summary) {
				p.Update(u)
			}
		}
		reader := records.NewReader(dir, run.ID)
		if o.follow {
			return reader.Follow(cmd.Context(), visit, late, flush)
		}
		err := reader.Read(visit, func(*records.Update) {})
		if err == nil && shown == 0 {
			say("Run %s has no such calls.", run.ID)
		}
		return err
	})
}

func findRun(id string) (state.Dir, records.Run, error) {
	dir, err := state.Locate()
	if err != nil {
		return dir, records.Run{}, err
	}
	run, err := records.FindRun(dir, id)
	return dir, run, err
}

func findCall(run, name string) (records.Run, *records.Call, error) {
	dir, err := state.Locate()
	if err != nil {
		return records.Run{}, nil, err
	}
	return records.Resolve(dir, run, name)
}

func newShow() *cobra.Command {
	var run, export string
	var output outputFormat
	cmd := &cobra.Command{
		Use: "show CALL", Short: "Print one call in full, or export it", Args: cobra.ExactArgs(1),
		Long:    "Print a call's findings, diff, request, response and timings. CALL is a number, last, or RUN/NUMBER.",
		Example: "  whdev show last\n  whdev show 12 --export fixture > testdata/bare-pod.json",
		RunE: func(cmd *cobra.Command, args []string) error {
			from, call, err := findCall(run, args[0])
			if err != nil {
				return err
			}
			if export == "" {
				return printing(output, true, func(p *term.Printer, _ func() error) error { p.Full(call); return nil })
			}
			target, err := proxy.ParseTarget(from.To, nil)
			if err != nil {
				return err
			}
			text, err := replay.Export(cmd.Context(), call, export, target)
			if err != nil {
				return usageError{err}
			}
			if call.Redacted {
				say("%s", replay.RedactedNote)
			}
			_, err = os.Stdout.Write(text)
			return err
		},
	}
	runFlag(cmd.Flags(), &run)
	cmd.Flags().StringVar(&export, "export", "", "print it in this `form`: fixture (for replay -f), curl or review")
	outputFlag(cmd.Flags(), &output)
	return cmd
}

func newUI() *cobra.Command {
	var id, address, to string
	cmd := &cobra.Command{
		Use: "ui", Short: "Open the inspector on recorded runs", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := inspector.ParseAddress(address); err != nil {
				return usageError{err}
			}
			dir, run, err := findRun(id)
			if err != nil {
				return err
			}
			options := inspector.Options{Dir: dir, Run: run.ID}
			if to != "" {
				if options.Target, err = parseTarget(to); err != nil {
					return err
				}
			}
			server, err := inspector.Start(address, options)
			if err != nil {
				return err
			}
			defer server.Close()
			say("Run %s and the others are at this address, until Ctrl-C:", run.ID)
			fmt.Println(server.URL)
			<-cmd.Context().Done()
			return nil
		},
	}
	runFlag(cmd.Flags(), &id)
	cmd.Flags().StringVar(&address, "ui", "", "the loopback `address` or port to serve on (default: a free port)")
	toFlag(cmd.Flags(), &to, "each run's own, or ")
	return cmd
}

// isBad reports whether a call shows an error.
func isBad(call *records.Call) bool {
	return call.Verdict == analyze.Failed || findings.HasError(call.Findings)
}
