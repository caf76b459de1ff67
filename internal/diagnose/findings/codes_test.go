package findings

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func matches(t *testing.T, file, pattern string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, parts := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, parts[1])
	}
	slices.Sort(found)
	return found
}

func TestEachCodeHasOneEntryInTheManual(t *testing.T) {
	codes := matches(t, "codes.go", `Code = "(.*)"`)
	entries := matches(t, "../../../docs/findings.md", "(?m)^\\| `([a-z0-9-]+)` \\|")
	if len(codes) == 0 || !slices.Equal(codes, entries) {
		t.Fatalf("codes:   %v\nentries: %v", codes, entries)
	}
}

func TestCodesListsEachCode(t *testing.T) {
	var listed []string
	for _, code := range Codes() {
		listed = append(listed, string(code))
	}
	slices.Sort(listed)
	if declared := matches(t, "codes.go", `Code = "(.*)"`); !slices.Equal(listed, declared) {
		t.Fatalf("listed:   %v\ndeclared: %v", listed, declared)
	}
}
