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

	// These two keys are no flags.
	versionKey = "version"
	commandKey = "command"

	// commandLineOnly is an annotation of a flag.
	commandLineOnly = "whdev.dev/command-line-only"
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

// MarkCommandLineOnly keeps a flag from being a key of the file.
func MarkCommandLineOnly(flag *pflag.Flag) {
	flag.Annotations = map[string][]string{commandLineOnly: nil}
}

func isCommandLineOnly(flag *pflag.Flag) bool {
	_, isMarked := flag.Annotations[commandLineOnly]
	return isMarked
}

func parse(text []byte, flags *pflag.FlagSet) (Settings, error) {
	documents, err := manifests.Documents(text)
	if err != nil || len(documents) == 0 {
		return Settings{}, err
	}
	mapping, isMapping := jsondoc.Parse(documents[0]).(jsondoc.Object)
	if len(documents) > 1 || !isMapping {
		return Settings{}, errors.New(`it must be one mapping of flag names to values, as in "to: 8443"`)
	}
	if version, hasVersion := mapping[versionKey]; hasVersion && fmt.Sprint(version) != Version {
		return Settings{}, fmt.Errorf("it has version %v and this whdev reads version %s; use a newer whdev",
			version, Version)
	}

	s := Settings{values: map[string][]string{}}
	for _, key := range jsondoc.Keys(mapping) {
		switch key {
		case versionKey:
		case commandKey:
			s.Command, err = commandOf(mapping[key])
		default:
			err = s.addFlag(key, mapping[key], flags)
		}
		if err != nil {
			return Settings{}, err
		}
	}
	return s, nil
}

// commandOf reads a list of arguments, or one text that it splits as a shell would.
func commandOf(value jsondoc.Value) ([]string, error) {
	texts, err := textsOf(commandKey, value)
	_, isList := value.(jsondoc.List)
	if err != nil || isList || len(texts) == 0 {
		return texts, err
	}
	command, err := shellquote.Split(texts[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", commandKey, err)
	}
	return command, nil
}

func (s Settings) addFlag(key string, value jsondoc.Value, flags *pflag.FlagSet) error {
	if key == "false" { // which is how YAML reads a bare n
		key = "n"
	}
	flag, err := lookUp(key, flags)
	if err != nil {
		return err
	}
	if value == false && flag.Name == "ui" { // which is how YAML reads off
		value = "off"
	}
	texts, err := textsOf(key, value)
	if err != nil {
		return err
	}
	if _, takesList := flag.Value.(pflag.SliceValue); len(texts) > 1 && !takesList {
		return fmt.Errorf("%s takes one value, not a list", key)
	}
	s.values[flag.Name] = append(s.values[flag.Name], texts...)
	return nil
}

// lookUp finds a key's flag, by its long or its short name.
func lookUp(key string, flags *pflag.FlagSet) (*pflag.Flag, error) {
	flag := flags.Lookup(key)
	if len(key) == 1 {
		flag = flags.ShorthandLookup(key)
	}
	if flag == nil {
		return nil, unknownKey(key, flags)
	}
	if isCommandLineOnly(flag) {
		return nil, fmt.Errorf("%s is not taken from a project's file, since it decides whose credentials go where; "+
			"pass --%s, or put it in your kubeconfig", key, flag.Name)
	}
	return flag, nil
}

func unknownKey(key string, flags *pflag.FlagSet) error {
	known := []string{commandKey, versionKey}
	flags.VisitAll(func(flag *pflag.Flag) {
		if !isCommandLineOnly(flag) {
			known = append(known, flag.Name)
		}
	})
	singular := strings.TrimSuffix(key, "s")
	for _, name := range known {
		if strings.HasPrefix(name, singular) {
			return fmt.Errorf("unknown key %q; did you mean %s?", key, name)
		}
	}
	return fmt.Errorf("unknown key %q (the keys are the flags of whdev up)%s", key, words.DidYouMean(key, known))
}

// textsOf writes a value, or each item of a list, as it would stand on the command line.
func textsOf(key string, value jsondoc.Value) (texts []string, err error) {
	items, isList := value.(jsondoc.List)
	if !isList && value != nil {
		items = jsondoc.List{value}
	}
	for _, item := range items {
		switch item.(type) {
		case jsondoc.Object, jsondoc.List, nil:
			return nil, fmt.Errorf("%s: write plain values, as on the command line", key)
		}
		texts = append(texts, fmt.Sprint(item))
	}
	return texts, nil
}

// Apply sets the flags that the command line has not. With names, it sets only those.
func (s Settings) Apply(flags *pflag.FlagSet, names ...string) error {
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		flag := flags.Lookup(name)
		isWanted := len(names) == 0 || slices.Contains(names, name)
		if flag == nil || flag.Changed || !isWanted {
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
