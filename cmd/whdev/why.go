package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/why"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

type whyFlags struct {
	why.Question
	selection kube.Selection
	files     []string
	output    outputFormat
}

func newWhy() *cobra.Command {
	var o whyFlags
	cmd := &cobra.Command{
		Use: "why -f OBJECT", Short: "Say which webhooks an object meets, and why it misses the others", Args: cobra.NoArgs,
		Example: "  whdev why -f pod.yaml\n  kubectl get deploy web -o yaml | whdev why -f - --subresource scale",
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.ask(cmd) },
	}
	f := cmd.Flags()
	f.StringArrayVarP(&o.files, "filename", "f", nil, "a `file` or - with the objects; repeatable")
	f.StringVar(&o.Operation, "operation", "", "the `operation`: CREATE, UPDATE, DELETE or CONNECT (default: CREATE, or what the subresource takes)")
	f.StringVar(&o.Subresource, "subresource", "", "the subresource of this `name`, such as status, scale or exec")
	f.StringVar(&o.As, "as", "", "the `user` who makes the request (default: you)")
	f.StringSliceVar(&o.AsGroups, "as-group", nil, "the `names` of that user's groups")
	f.StringVarP(&o.Namespace, "namespace", "n", "", "the `name` of the namespace, for an object that has none (default: the context's)")
	clusterFlags(f, &o.selection)
	outputFlag(f, &o.output)
	return cmd
}

func (o *whyFlags) ask(cmd *cobra.Command) error {
	if len(o.files) == 0 {
		return usagef("name the object's file with -f")
	}
	if err := o.Validate(); err != nil {
		return usageError{err}
	}
	var objects []manifests.Object
	for _, file := range o.files {
		found, err := manifests.NewReader(os.Stdin).Documents(file)
		if err == nil && len(found) == 0 {
			err = fmt.Errorf("%s holds no object", file)
		}
		if objects = append(objects, found...); err != nil {
			return err
		}
	}
	client, err := connect(cmd, &o.selection)
	if err != nil {
		return err
	}
	local, _ := state.Locate() // it only tells live runs from dead ones
	asker, err := why.New(cmd.Context(), client, local)
	if err != nil {
		return err
	}
	return printing(o.output, false, func(p *term.Printer, _ func() error) error {
		for _, object := range objects {
			request, answers, err := asker.Ask(cmd.Context(), object, o.Question)
			if err != nil {
				return err
			}
			printAnswers(p, request, answers)
		}
		return nil
	})
}

func printAnswers(p *term.Printer, request string, answers []why.Answer) {
	if len(answers) == 0 {
		say("%s meets no webhook, since the cluster has none.", request)
	} else if !p.JSON {
		p.Printf("%s\n", term.Clean(request))
	}
	for _, answer := range answers {
		if p.JSON {
			p.Printf("%s", records.Line(answer))
			continue
		}
		p.Decision(answer.Called, answer.Near, fmt.Sprintf("%s (%s, in %s)", answer.Webhook, answer.Type, answer.Configuration), answer.Clause+": "+answer.Reason)
	}
}
