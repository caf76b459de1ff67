package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/why"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

type whyCommand struct {
	*app
	question  why.Question
	selection kube.Selection
	files     []string
	helm      manifests.Helm
	output    outputFlags
}

func (a *app) newWhy() *cobra.Command {
	c := &whyCommand{app: a}
	cmd := &cobra.Command{
		Use:     "why -f OBJECT",
		Short:   "Say which webhooks an object meets, and why it misses the others",
		Example: "  whdev why -f pod.yaml\n  kubectl get deploy web -o yaml | whdev why -f - --subresource scale",
		Args:    cobra.NoArgs,
		RunE:    c.run,
	}
	flags := cmd.Flags()
	q := &c.question
	flags.StringArrayVarP(&c.files, "filename", "f", nil, "a `file`, Helm chart or - with the objects; repeatable")
	helmFlags(flags, &c.helm)
	flags.StringVar(&q.Operation, "operation", "",
		"the `operation`: CREATE, UPDATE, DELETE or CONNECT (default: CREATE, or what the subresource takes)")
	flags.StringVar(&q.Subresource, "subresource", "", "the subresource of this `name`, such as status, scale or exec")
	flags.StringVarP(&q.Namespace, "namespace", "n", "",
		"the `name` of the namespace, for an object that has none (default: the context's)")
	// These two are part of the question. They need no permission to impersonate, as kubectl's would.
	flags.StringVar(&q.As, "as", "", "the `user` who makes the request (default: you)")
	flags.StringSliceVar(&q.AsGroups, "as-group", nil, "the `names` of that user's groups")
	clusterFlags(flags, &c.selection, "as", "as-group", "as-uid")
	c.output.define(flags)
	return cmd
}

func (c *whyCommand) run(cmd *cobra.Command, _ []string) error {
	if len(c.files) == 0 {
		return usagef("name the object's file with -f")
	}
	if err := errors.Join(c.question.Validate(), c.helm.Check(c.files)); err != nil {
		return usageError{err}
	}
	objects, err := c.readObjects()
	if err != nil {
		return err
	}
	client, err := connect(cmd, &c.selection)
	if err != nil {
		return err
	}
	asker, err := why.New(cmd.Context(), client, localRuns())
	if err != nil {
		return err
	}
	return c.print(c.output, func(p printer) error {
		for _, object := range objects {
			request, answers, err := asker.Ask(cmd.Context(), object, c.question)
			if err != nil {
				return err
			}
			c.printAnswers(p, request, answers)
		}
		return nil
	})
}

func (c *whyCommand) readObjects() ([]manifests.Object, error) {
	var objects []manifests.Object
	reader := manifests.NewReader(c.stdin).WithHelm(c.helm)
	for _, file := range c.files {
		found, err := reader.Documents(file)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s holds no object", file)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func (c *whyCommand) printAnswers(p printer, request string, answers []why.Answer) {
	switch {
	case len(answers) == 0:
		c.say("%s meets no webhook, since the cluster has none.", request)
	case p.JSON:
		for _, answer := range answers {
			p.Printf("%s", records.Line(answer))
		}
	default:
		p.Printf("%s\n", term.Clean(request))
		for _, answer := range answers {
			subject := fmt.Sprintf("%s (%s, in %s)", answer.Webhook, answer.Type, answer.Configuration)
			p.Decision(answer.Called, answer.Near, subject, fmt.Sprintf("%s: %s", answer.Clause, answer.Reason))
		}
	}
}
