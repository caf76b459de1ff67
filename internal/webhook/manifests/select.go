package manifests

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/webhook"
)

// Selection is the part of an input that one local webhook serves.
type Selection struct {
	Configurations []webhook.Configuration
	// Converted are the CRDs with a conversion webhook.
	Converted []webhook.CRD
}

// Select keeps the configurations, webhooks and CRDs that only names, or all
// if it is empty. It fails unless they are valid and have one backend.
func (in *Input) Select(only []string) (Selection, error) {
	s := selector{only: only, kept: map[string][]string{}, dropped: map[string]bool{}}
	for _, c := range in.Configurations {
		if err := s.considerConfiguration(c); err != nil {
			return Selection{}, err
		}
	}
	for _, crd := range in.CRDs {
		s.considerCRD(crd)
	}

	for _, name := range only {
		if !slices.Contains(s.known, name) {
			return Selection{}, fmt.Errorf("--only %s: the input has no such configuration, webhook or CRD; it has %s",
				name, words.List(s.known))
		}
	}
	delete(s.kept, "") // --mutate and --validate name no server
	if len(s.kept) > 1 && len(only) == 0 {
		return Selection{}, severalBackends(s.kept)
	}
	return s.Selection, nil
}

// selector is a selection in the making.
type selector struct {
	Selection
	only []string
	// known are the names that only could have had.
	known []string
	// kept has the names of the selected webhooks by their backend, and dropped the backends of the others.
	kept    map[string][]string
	dropped map[string]bool
}

// wants reports whether something with these names is asked for, and notes them as known.
func (s *selector) wants(names ...string) bool {
	s.known = append(s.known, names...)
	return len(s.only) == 0 ||
		slices.ContainsFunc(names, func(name string) bool { return slices.Contains(s.only, name) })
}

func (s *selector) considerConfiguration(c webhook.Configuration) error {
	wholeWanted := s.wants(c.Name)
	var webhooks []webhook.Webhook
	for _, hook := range c.Webhooks {
		backend := webhook.Backend(hook.ClientConfig)
		if s.wants(hook.Name) || wholeWanted {
			webhooks = append(webhooks, hook)
			s.kept[backend] = append(s.kept[backend], hook.Name)
		} else {
			s.dropped[backend] = true
		}
	}
	c.Webhooks = webhooks

	inUse := wholeWanted || len(webhooks) > 0
	if inUse && len(c.Problems) > 0 {
		return fmt.Errorf("%s: %s: %s", c.Source, &c, strings.Join(c.Problems, "\n  and "))
	}
	if len(webhooks) == 0 {
		return nil
	}

	at := slices.IndexFunc(s.Configurations, func(other webhook.Configuration) bool { return other.Ref() == c.Ref() })
	if at < 0 {
		s.Configurations = append(s.Configurations, c)
	} else if !reflect.DeepEqual(s.Configurations[at].Webhooks, webhooks) {
		return fmt.Errorf("%s and %s both define %s, with different webhooks (config-name-collision); rename one, "+
			"or run them apart",
			s.Configurations[at].Source, c.Source, &c)
	}
	return nil
}

// considerCRD comes after all configurations: a conversion webhook goes with the webhooks that share its server.
func (s *selector) considerCRD(crd webhook.CRD) {
	clientConfig, converts := webhook.ConversionClientConfig(&crd)
	isRepeat := slices.ContainsFunc(s.Converted, func(other webhook.CRD) bool { return other.Name == crd.Name })
	if !converts || isRepeat {
		return
	}

	backend := webhook.Backend(clientConfig)
	sharesServer := s.kept[backend] != nil
	notRuledOut := len(s.kept) > 0 && !s.dropped[backend]
	if s.wants(crd.Name, "crd/"+crd.Name) || sharesServer || notRuledOut {
		s.Converted = append(s.Converted, crd)
	}
}

func severalBackends(webhooks map[string][]string) error {
	message := "the input has webhooks for several servers, and whdev sends calls to one; choose with --only:"
	for _, backend := range slices.Sorted(maps.Keys(webhooks)) {
		message += fmt.Sprintf("\n  %s:  --only %s", backend, strings.Join(webhooks[backend], ","))
	}
	return errors.New(message)
}

// NoWebhooks explains an input in which nothing was selected.
func (in *Input) NoWebhooks() error {
	for _, source := range in.Sources {
		if !hasKustomization(source) || filepath.Base(source) != "default" {
			continue
		}
		if dir := filepath.Join(source, "..", "webhook"); exists(dir, "manifests.yaml") {
			return fmt.Errorf("%s renders no webhooks; uncomment its [WEBHOOK] sections, or pass -f %s", source, dir)
		}
		return fmt.Errorf("%s renders no webhooks; add one with `kubebuilder create webhook`, "+
			"then run `make manifests`", source)
	}

	sources := words.List(in.Sources)
	if len(in.Configurations) > 0 {
		return fmt.Errorf("%s: %s has an empty webhooks list", sources, &in.Configurations[0])
	}
	found := words.Count(len(in.Objects)+len(in.CRDs), "other object")
	return fmt.Errorf("%s: no webhook configuration or CRD with a conversion webhook, among %s; "+
		"a chart may need a value that turns them on, from --values or --set", sources, found)
}
