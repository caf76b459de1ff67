package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxFile limits one input, also with its aliases written out. A large operator's full install is under 10 MiB.
	MaxFile = 64 << 20
	// maxValues limits its keys and items, since each takes hundreds of bytes
	// to parse. Real manifests have 20,000 to 50,000 in a MiB.
	maxValues = 1_000_000
)

var (
	errTooLarge      = fmt.Errorf("it is over the limit of %d MiB", MaxFile>>20)
	errTooManyValues = fmt.Errorf("it is over the limit of %d values; split it into several files", maxValues)
	errTooManyCopies = fmt.Errorf("with the YAML aliases written out, "+
		"the input is over the limit of %d MiB or %d values", MaxFile>>20, maxValues)
)

// size is what a text takes once it is parsed.
type size struct{ bytes, values int }

func (s size) plus(more size) size {
	return size{bytes: s.bytes + more.bytes, values: s.values + more.values}
}

func (s size) minus(less size) size {
	return size{bytes: s.bytes - less.bytes, values: s.values - less.values}
}

func (s size) exceedsLimits() bool { return s.bytes > MaxFile || s.values > maxValues }

// measure counts the marks that can start a key or an item, without parsing.
func measure(text []byte) size {
	measured := size{bytes: len(text)}
	for i, c := range text {
		switch c {
		case ',', '[', '{':
			measured.values++
		case ':', '-', '?':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				measured.values++
			}
		}
	}
	return measured
}

var (
	anchorMark = regexp.MustCompile(`&[\w-]`)
	aliasMark  = regexp.MustCompile(`\*[\w-]`)
)

// addAliases counts what the aliases in text add, without making the copies.
func (s *size) addAliases(text []byte) error {
	if !anchorMark.Match(text) || !aliasMark.Match(text) {
		return nil
	}

	counter := aliasCounter{anchors: map[*yaml.Node]size{}, total: s}
	documents := yaml.NewDecoder(bytes.NewReader(text))
	for !s.exceedsLimits() {
		var root yaml.Node
		err := documents.Decode(&root)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		counter.expand(&root)
	}
	return errTooManyCopies
}

type aliasCounter struct {
	anchors map[*yaml.Node]size
	total   *size
}

// expand returns a node's size with its aliases written out. An anchor comes
// before its aliases, unless it contains one, which the parser refuses later.
func (c *aliasCounter) expand(node *yaml.Node) size {
	if c.total.exceedsLimits() {
		return size{}
	}
	if node.Kind == yaml.AliasNode {
		*c.total = c.total.plus(c.anchors[node.Alias])
		return c.anchors[node.Alias]
	}
	whole := size{bytes: len(node.Value), values: 1}
	for _, child := range node.Content {
		whole = whole.plus(c.expand(child))
	}
	if node.Anchor != "" {
		c.anchors[node] = whole
	}
	return whole
}

// addText counts a text that another parser will read.
func (s *size) addText(text []byte) error {
	*s = s.plus(measure(text))
	switch {
	case s.bytes > MaxFile:
		return errTooLarge
	case s.values > maxValues:
		return errTooManyValues
	}
	if err := s.addAliases(text); errors.Is(err, errTooManyCopies) {
		return err
	}
	return nil
}
