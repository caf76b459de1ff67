// Package state knows what whdev keeps on this machine, and which runs are
// alive on it. Locate returns the Dir, whose methods name everything in it.
package state

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/whdev/whdev/internal/base/filelock"
	"github.com/whdev/whdev/internal/base/private"
)

// Dir is the directory that holds the CA, the records and the locks.
type Dir string

// Locate finds the directory without making it.
func Locate() (Dir, error) {
	if dir := os.Getenv("WHDEV_STATE_DIR"); dir != "" {
		dir, err := filepath.Abs(dir)
		return Dir(dir), err
	}
	base, err := userStateDir()
	if err != nil {
		return "", fmt.Errorf("finding a directory for whdev's records: %w; set WHDEV_STATE_DIR", err)
	}
	return Dir(filepath.Join(base, "whdev")), nil
}

func userStateDir() (string, error) {
	if runtime.GOOS == "windows" {
		return os.UserCacheDir() // %LocalAppData%
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}

// CA is the directory of the development CA.
func (d Dir) CA() string { return filepath.Join(string(d), "ca") }

// Runs holds one directory for each run.
func (d Dir) Runs() string { return filepath.Join(string(d), "runs") }

// Run is the directory of one run.
func (d Dir) Run(id string) string { return filepath.Join(d.Runs(), id) }

// CommandKubeconfig is the file that a run gives its command. It has credentials, and goes with the run.
func (d Dir) CommandKubeconfig(id string) string {
	return filepath.Join(d.Run(id), "command.kubeconfig")
}

// PodFiles is the directory in which a run has its pod's volumes and variables. It goes with the run.
func (d Dir) PodFiles(id string) string { return filepath.Join(d.Run(id), "pod") }

// RemoveCredentials deletes what an ended run has left of them, which it has only if its watchdog was killed too.
func (d Dir) RemoveCredentials(id string) {
	_ = os.Remove(d.CommandKubeconfig(id))
	_ = os.RemoveAll(d.PodFiles(id))
}

// NewRunID returns six random characters that are valid in any object's name.
// The first is a letter, so that the id is never taken for a call's number.
func NewRunID() string {
	for {
		if id := strings.ToLower(rand.Text()[:6]); id[0] >= 'a' {
			return id
		}
	}
}

// Begin makes a run's directory. The run counts as alive until release is called
// or the process dies.
func (d Dir) Begin(id string) (release func(), err error) {
	if err := private.MkdirAll(d.Run(id)); err != nil {
		return nil, fmt.Errorf("%w; set WHDEV_STATE_DIR to a directory of your own", err)
	}
	return hold(d.lockPath(id))
}

// Liveness is what this machine knows of a run.
type Liveness int

// The answers of Dir.Liveness.
const (
	Unknown Liveness = iota // the run was not started from this directory
	Alive
	Ended
)

// Liveness tells whether a run's process still exists.
func (d Dir) Liveness(id string) Liveness {
	if filepath.Base(id) != id {
		return Unknown
	}
	lock := flock.New(d.lockPath(id), flock.SetFlag(os.O_RDONLY))
	free, err := lock.TryRLock()
	switch {
	case err != nil:
		return Unknown
	case !free:
		return Alive
	}
	_ = lock.Unlock()
	return Ended
}

func (d Dir) lockPath(id string) string { return filepath.Join(d.Run(id), "alive.lock") }

// ClaimTarget reserves a local webhook's address for one run. The claims are
// the user's, not a state directory's, because the address is the machine's.
func ClaimTarget(address, run string) (release func(), err error) {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("whdev-%d", os.Getuid()))
	if err := private.MkdirAll(dir); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a directory of your own", err)
	}
	path := filepath.Join(dir, fmt.Sprintf("to-%.8x", sha256.Sum256([]byte(address))))
	release, err = hold(path + ".lock")
	if errors.Is(err, filelock.ErrHeld) {
		holder, _ := os.ReadFile(path) // the refusal stands without the name
		return nil, fmt.Errorf("run %s already sends its calls to %s; "+
			"stop it, or give this webhook another port with --to", holder, address)
	}
	if err != nil {
		return nil, err
	}
	return release, os.WriteFile(path, []byte(run), 0o600)
}

// hold waits a little for the lock, because Liveness takes it for an instant.
func hold(path string) (release func(), err error) {
	const limit = 50 * time.Millisecond
	return filelock.Acquire(context.Background(), path, limit)
}
