package records

import (
	"fmt"
	"strings"
	"testing"
)

func TestSelect(t *testing.T) {
	dir, _ := write(t, DefaultLimits(), 12)
	must(t, Run{ID: "run"}.Save(dir))
	for names, want := range map[string]string{
		"3 last":       "[3 12]",
		"8-10 run/1-2": "[8 9 10 1 2]",
		"11-99":        "[11 12]",
		"10-last":      "[10 11 12]",
		"all":          "[1 2 3 4 5 6 7 8 9 10 11 12]",
		"1 13":         "no record of call 13",
		"13-20":        "has no such call",
		"9-8":          "write 8-9",
		"8-":           "names no call",
		"1-2-3":        "names no call",
		"other/all":    `no run "other"`,
	} {
		selections, err := Select(dir, "", strings.Fields(names)...)
		var got []int
		for _, selection := range selections {
			must(t, selection.Each(func(call *Call) error {
				got = append(got, call.ID)
				return nil
			}))
		}
		if !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("%s: got %v, %v; want %s", names, got, err, want)
		}
	}
}
