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
	var selection Selection
	var known []string
	wanted := func(names ...string) bool {
		known = append(known, names...)
		return len(only) == 0 || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(only, name) })
	}
	kept, dropped := map[string][]string{}, map[string]bool{}
	for _, c := range in.Configurations {
		all := wanted(c.Name)
		c.Webhooks = slices.DeleteFunc(slices.Clone(c.Webhooks), func(w webhook.Webhook) bool {
			backend := webhook.Backend(w.ClientConfig)
			if !wanted(w.Name) && !all {
				dropped[backend] = true
				return true
			}
			kept[backend] = append(kept[backend], w.Name)
			return false
		})
		if len(c.Problems) > 0 && (all || len(c.Webhooks) > 0) {
			return Selection{}, fmt.Errorf("%s: %s: %s", c.Source, &c, strings.Join(c.Problems, "\n  and "))
		}
		if err := selection.add(c); err != nil {
			return Selection{}, err
		}
	}
	for _, crd := range in.CRDs {
		converter, ok := webhook.ConversionClientConfig(&crd)
		if !ok || slices.ContainsFunc(selection.Converted, func(c webhook.CRD) bool { return c.Name == crd.Name }) {
			continue
		}
		// A conversion webhook goes with the webhooks that share its server.
		backend := webhook.Backend(converter)
		if wanted(crd.Name, "crd/"+crd.Name) || kept[backend] != nil || !dropped[backend] && len(kept) > 0 {
			selection.Converted = append(selection.Converted, crd)
		}
	}
	for _, name := range only {
		if !slices.Contains(known, name) {
			return Selection{}, fmt.Errorf("--only %s: the input has no such configuration, webhook or CRD; it has %s", name, words.List(known))
		}
	}
	delete(kept, "") // --mutate and --validate name no server
	if len(kept) > 1 && len(only) == 0 {
		return Selection{}, severalBackends(kept)
	}
	return selection, nil
}

func (s *Selection) add(c webhook.Configuration) error {
	at := slices.IndexFunc(s.Configurations, func(other webhook.Configuration) bool { return other.Ref() == c.Ref() })
	switch {
	case len(c.Webhooks) == 0:
	case at < 0:
		s.Configurations = append(s.Configurations, c)
	case !reflect.DeepEqual(s.Configurations[at].Webhooks, c.Webhooks):
		return fmt.Errorf("%s and %s both define %s, with different webhooks (config-name-collision); rename one, or run them apart",
			s.Configurations[at].Source, c.Source, &c)
	}
	return nil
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
	sources := words.List(in.Sources)
	for _, source := range in.Sources {
		if !hasKustomization(source) || filepath.Base(source) != "default" {
			continue
		}
		if wh := filepath.Join(source, "..", "webhook"); exists(wh, "manifests.yaml") {
			return fmt.Errorf("%s renders no webhooks; uncomment its [WEBHOOK] sections, or pass -f %s", source, wh)
		}
		return fmt.Errorf("%s renders no webhooks; add one with `kubebuilder create webhook`, then run `make manifests`", source)
	}
	if len(in.Configurations) > 0 {
		return fmt.Errorf("%s: %s has an empty webhooks list", sources, &in.Configurations[0])
	}
	found := words.Count(len(in.Objects)+len(in.CRDs), "other object")
	return fmt.Errorf("%s: no webhook configuration or CRD with a conversion webhook, among %s; a chart may need a value that turns them on", sources, found)
}
