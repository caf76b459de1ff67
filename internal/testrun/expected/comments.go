package expected

import (
	"bytes"
	"slices"

	"go.yaml.in/yaml/v3"
)

// keepComments gives a new file the comments that the old one has on the same steps and keys.
func keepComments(document *yaml.Node, old []byte) {
	var before yaml.Node
	if yaml.Unmarshal(bytes.ReplaceAll(old, []byte("\r\n"), []byte("\n")), &before) == nil {
		copyComments(document, &before)
	}
}

func copyComments(to, from *yaml.Node) {
	to.HeadComment = from.HeadComment
	to.LineComment = from.LineComment
	to.FootComment = from.FootComment
	switch {
	case to.Kind != from.Kind:
	case to.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(to.Content, 2) {
			if old := pairAt(from, pair[0].Value); old != nil {
				copyComments(pair[0], old[0])
				copyComments(pair[1], old[1])
			}
		}
	default:
		copyItemComments(to.Content, slices.Clone(from.Content))
	}
}

// copyItemComments pairs steps by their request, and texts by their value.
func copyItemComments(items, unpaired []*yaml.Node) {
	for _, item := range items {
		isSame := func(old *yaml.Node) bool { return identityOf(old) == identityOf(item) }
		if at := slices.IndexFunc(unpaired, isSame); at >= 0 {
			copyComments(item, unpaired[at])
			unpaired = slices.Delete(unpaired, at, at+1)
		}
	}
}

func identityOf(item *yaml.Node) string {
	if request := pairAt(item, "request"); request != nil {
		return request[1].Value
	}
	return item.Value
}

// pairAt is a mapping's key and value, or nil.
func pairAt(mapping *yaml.Node, key string) []*yaml.Node {
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair
		}
	}
	return nil
}
