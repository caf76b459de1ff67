package apiserver

import (
	"fmt"
	"os"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestUpFailsAndCleansUpWhenItsOutputIsLost(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no /dev/full")
	}
	u := h.NewUser(t)
	up := fmt.Sprintf("%q up -o json --mutate configmaps=/mutate --to %s", u.Binary, u.Labeller("laptop"))

	u.Contains(u.Shell(up+` 2>&1 >/dev/full || echo "status $?"`), "writing the output", "no space left", "status 1")
	u.Must(u.Leftovers())

	quiet := u.Shell(`{ { ` + up + ` 2>&3; echo "status $?" >&3; } | head -c 1 >/dev/null; } 3>&1`)
	u.Contains(quiet, "status 0")
	u.Lacks(quiet, "writing the output")
	u.Must(u.Leftovers())
}
