// Package settings reads whdev.yaml, whose keys are the flags of "whdev up".
package settings

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

const (
	// File is read from the working directory.
	File = "whdev.yaml"
	// Version is the version of its format, which a file without one has too.
	Version = "1"
)

// Settings are a file's values, by their flags' long names.
type Settings struct {
	values map[string][]string
	// Command is what would follow "--".
	Command []string
}

// Load reads the file, if there is one. Flags say which keys there are.
func Load(path string, flags *pflag.FlagSet) (Settings, error) {
	text, err := manifests.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Settings{}, nil
	}
	var s Settings
	if err == nil {
		s, err = parse(text, flags)
	}
	if err != nil {
		return Settings{}, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func parse(text []byte, flags *pflag.FlagSet) (s Settings, err error) {
	documents, err := manifests.Documents(text)
	if err != nil || len(documents) == 0 {
		return s, err
	}
	keys, isMapping := jsondoc.Parse(documents[0]).(jsondoc.Object)
	if len(documents) > 1 || !isMapping {
		return s, errors.New("it must be one mapping of flag names to values, as in \"to: 8443\"")
	}
	if version, ok := keys["version"]; ok && fmt.Sprint(version) != Version {
		return s, fmt.Errorf("it has version %v and this whdev reads version %s; use a newer whdev", version, Version)
	}
	delete(keys, "version")
	s.values = map[string][]string{}
	for _, key := range jsondoc.Keys(keys) {
		if err := s.add(key, keys[key], flags); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s *Settings) add(key string, value jsondoc.Value, flags *pflag.FlagSet) (err error) {
	if key == "false" { // which is how YAML reads a bare n
		key = "n"
	}
	flag := flags.Lookup(key)
	if len(key) == 1 {
		flag = flags.ShorthandLookup(key)
	}
	if flag == nil && key != "command" {
		known := []string{"command", "version"}
		flags.VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })
		if at := slices.IndexFunc(known, func(name string) bool { return strings.HasPrefix(name, strings.TrimSuffix(key, "s")) }); at >= 0 {
			return fmt.Errorf("unknown key %q; did you mean %s?", key, known[at])
		}
		return fmt.Errorf("unknown key %q (the keys are the flags of whdev up)%s", key, words.DidYouMean(key, known))
	}
	items, isList := value.(jsondoc.List)
	if !isList && value != nil {
		items = jsondoc.List{value}
	}
	var texts []string
	for _, item := range items {
		switch item.(type) {
		case jsondoc.Object, jsondoc.List, nil:
			return fmt.Errorf("%s: write plain values, as on the command line", key)
		}
		texts = append(texts, fmt.Sprint(item))
	}
	switch {
	case len(texts) == 0:
	case flag == nil && isList:
		s.Command = texts
	case flag == nil:
		if s.Command, err = shellquote.Split(texts[0]); err != nil {
			return fmt.Errorf("command: %w", err)
		}
	case len(texts) > 1 && !strings.HasPrefix(flag.Value.Type(), "stringSlice") && flag.Value.Type() != "stringArray":
		return fmt.Errorf("%s takes one value, not a list", key)
	case value == false && flag.Name == "ui": // which is how YAML reads off
		s.values[flag.Name] = []string{"off"}
	default:
		s.values[flag.Name] = append(s.values[flag.Name], texts...)
	}
	return nil
}

// Apply sets the flags that the command line has not. With names, it sets only those.
func (s Settings) Apply(flags *pflag.FlagSet, names ...string) error {
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		flag := flags.Lookup(name)
		if flag == nil || flag.Changed || len(names) > 0 && !slices.Contains(names, name) {
			continue
		}
		for _, text := range s.values[name] {
			if err := flag.Value.Set(text); err != nil {
				return fmt.Errorf("%s: %s cannot be %q; it takes a %s", File, name, text, flag.Value.Type())
			}
		}
	}
	return nil
}
