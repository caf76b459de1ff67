package cases

import (
	"regexp"
	"strings"

	"k8s.io/apiserver/pkg/storage/names"
)

// GeneratedSuffix is the regular expression for what the API server puts after a generateName.
const GeneratedSuffix = `[bcdfghjklmnpqrstvwxz2456789]{5}`

var onlySuffix = regexp.MustCompile(`^` + GeneratedSuffix + `$`)

// GeneratedPrefix is as much of a generateName as the API server uses.
func GeneratedPrefix(generateName string) string {
	return strings.ToValidUTF8(generateName[:min(len(generateName), names.MaxGeneratedNameLength)], "")
}

// IsGenerated reports whether the API server may have made a name of a generateName.
func IsGenerated(name, generateName string) bool {
	suffix, hasPrefix := strings.CutPrefix(name, GeneratedPrefix(generateName))
	return hasPrefix && onlySuffix.MatchString(suffix)
}
