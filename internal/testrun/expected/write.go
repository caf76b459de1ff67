package expected

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// Write replaces a file, and keeps its comments.
func Write(path string, steps []Step) error {
	old, _ := manifests.ReadFile(path) // a new file has no comments
	text, err := format(steps, old)
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return private.Replace(path, text)
}

// format keeps a step's keys in their order and folds no line, which jsondoc.YAML would.
func format(steps []Step, old []byte) ([]byte, error) {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, step := range steps {
		list.Content = append(list.Content, mappingOf(step.document(), stepKeys()))
	}
	root := mappingOf(jsondoc.Object{"version": Version}, []string{"version"})
	root.Content = append(root.Content, nodeOf("steps"), list)
	document := &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}}
	keepComments(document, old)

	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(document), encoder.Close())
	return text.Bytes(), err
}

func mappingOf(object jsondoc.Object, keys []string) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range keys {
		if value, isSet := object[key]; isSet {
			mapping.Content = append(mapping.Content, nodeOf(key), nodeOf(value))
		}
	}
	return mapping
}

// needsQuotes finds the texts that the encoder would write in a way that Kubernetes' YAML reads as something else.
var needsQuotes = regexp.MustCompile(`^\s|^<<$|^[\d:._+-]+$|^(?i:y|n|yes|no|on|off)$|[\x{85}\x{2028}\x{2029}]`)

func nodeOf(value jsondoc.Value) *yaml.Node {
	switch typed := value.(type) {
	case jsondoc.Object:
		return mappingOf(typed, jsondoc.Keys(typed))
	case jsondoc.List:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range typed {
			list.Content = append(list.Content, nodeOf(item))
		}
		return list
	case string:
		text := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: typed}
		if needsQuotes.MatchString(typed) {
			text.Style = yaml.DoubleQuotedStyle
		}
		return text
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(jsondoc.Encode(value))}
}
