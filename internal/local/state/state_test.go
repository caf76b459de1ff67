package state

import (
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

func TestLocate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has neither HOME nor XDG_STATE_HOME")
	}
	here := t.TempDir()
	t.Chdir(here)
	for _, test := range []struct{ own, xdg, home, want string }{
		{"relative", "/xdg", "/home", filepath.Join(here, "relative")},
		{"", "/xdg", "/home", "/xdg/whdev"},
		{"", "", "/home", "/home/.local/state/whdev"},
		{"", "", "", ""},
	} {
		t.Setenv("WHDEV_STATE_DIR", test.own)
		t.Setenv("XDG_STATE_HOME", test.xdg)
		t.Setenv("HOME", test.home)
		if got, err := Locate(); string(got) != test.want || (err != nil) != (test.want == "") {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestARunIDIsANameAndNoNumber(t *testing.T) {
	valid := regexp.MustCompile(`^[a-z][a-z0-9]{5}$`)
	for range 200 {
		if id := NewRunID(); !valid.MatchString(id) {
			t.Fatalf("got %q", id)
		}
	}
}

func TestARunIsAliveUntilItIsReleased(t *testing.T) {
	dir := Dir(t.TempDir())
	expect := func(id string, want Liveness) {
		t.Helper()
		if got := dir.Liveness(id); got != want {
			t.Errorf("%s: got %d, want %d", id, got, want)
		}
	}
	expect("abc", Unknown)
	release, err := dir.Begin("abc")
	if err != nil {
		t.Fatal(err)
	}
	expect("abc", Alive)
	expect("../runs/abc", Unknown) // an id from a cluster is no path
	release()
	expect("abc", Ended)
}

func TestAnAddressServesOneRunAtATime(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	claim := func(address, run string) func() {
		t.Helper()
		release, err := ClaimTarget(address, run)
		if err != nil {
			t.Fatal(err)
		}
		return release
	}
	release := claim("127.0.0.1:1", "first")
	claim("127.0.0.1:2", "second")()
	_, err := ClaimTarget("127.0.0.1:1", "second")
	if err == nil || !strings.Contains(err.Error(), "run first already sends its calls to 127.0.0.1:1") {
		t.Errorf("got %v", err)
	}
	release()
	claim("127.0.0.1:1", "second")()
}
