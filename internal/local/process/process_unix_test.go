//go:build unix

package process

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// start runs a script, and returns its lines as they come.
func start(t *testing.T, script string) (*Tree, chan string) {
	t.Helper()
	lines := make(chan string, 100)
	argv := Shell(script)
	tree, err := Start(exec.CommandContext(t.Context(), argv[0], argv[1:]...), func(line string) { lines <- line })
	if err != nil {
		t.Fatal(err)
	}
	return tree, lines
}

func rest(lines chan string) (all []string) {
	for len(lines) > 0 {
		all = append(all, <-lines)
	}
	return all
}

func TestBothStreamsComeInOneOrder(t *testing.T) {
	tree, lines := start(t, `echo one; echo two >&2; printf 'three\r\nunfinished'; read input || exit 3`)
	<-tree.Exited()
	err := tree.Stop(time.Minute)
	got := rest(lines)
	if !slices.Equal(got, []string{"one", "two", "three", "unfinished"}) || fmt.Sprint(err) != "exit status 3" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestStopEndsTheWholeTree(t *testing.T) {
	const idle = "echo ready; for i in 1 2 3 4 5 6; do sleep 5 & wait; done"
	for name, test := range map[string]struct {
		script    string
		grace     time.Duration
		how, said string
	}{
		"it ends when asked": {`trap 'exit 4' TERM; echo ready; while :; do :; done`, time.Minute, "exit status 4", ""},
		"it will not end":    {`trap '' TERM; ` + idle, 10 * time.Millisecond, "signal: killed", ""},
		"its child will not": {`(trap '' TERM; ` + idle + `) & wait`, 100 * time.Millisecond, "signal: terminated", ""},
		"its child needs time": {
			`(trap 'sleep 0.1; echo saved; exit' TERM; echo ready; while :; do :; done) & wait`,
			time.Minute, "signal: terminated", "saved",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree, lines := start(t, test.script)
			<-lines
			err := tree.Stop(test.grace) // which has another error if a descendant lives on
			if said := strings.Join(rest(lines), " "); fmt.Sprint(err) != test.how || said != test.said {
				t.Errorf("got %v, after %q", err, said)
			}
		})
	}
}

func TestKillTreeNeedsOnlyTheID(t *testing.T) {
	tree, lines := start(t, "sleep 30 & echo ready; wait")
	<-lines
	KillTree(tree.ID())
	if !closesWithin(tree.drained, 10*time.Second) {
		t.Error("the command's child lives on")
	}
	_ = tree.Stop(0)
}

func TestAMissingProgramIsNamed(t *testing.T) {
	_, err := Start(exec.CommandContext(t.Context(), "/no/such/program"), nil)
	if !strings.Contains(fmt.Sprint(err), "starting /no/such/program") {
		t.Errorf("got %v", err)
	}
}
