package registration

import (
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

// StoppedError ends a run for good. After any other error, a run that was ready is rebuilt.
type StoppedError struct{ Reason string }

func (e *StoppedError) Error() string { return e.Reason }

func stopf(format string, args ...any) error {
	return &StoppedError{Reason: fmt.Sprintf(format, args...)}
}

// IsFinal reports whether err is a StoppedError.
func IsFinal(err error) bool { return errors.As(err, new(*StoppedError)) }

// whileDoing says what failed. A StoppedError is a whole message, and stays as it is.
func whileDoing(what string, err error) error {
	if err == nil || IsFinal(err) {
		return err
	}
	return fmt.Errorf("%s: %w", what, err)
}

// revertedError is an edit of the run's that is no longer there.
type revertedError struct {
	// what names the edited object, and object is its metadata now.
	what   string
	object metav1.ObjectMeta
}

func (e *revertedError) Error() string { return "whdev's edit to " + e.what + " is gone" }

// manager names the writer that most likely took the edit away.
func (e *revertedError) manager() string { return kube.LastWriter(e.object, names.FieldManager) }

func overwrittenBy(what, manager string) error {
	return stopf("whdev's edit to %s is gone: field manager %q rewrote it, and whdev does not fight; "+
		"have that tool ignore the edit, or use --sandbox", what, manager)
}

// UnreachableError is the API server's own account of why its calls to the run fail.
type UnreachableError struct{ Failure string }

func (e *UnreachableError) Error() string { return "the API server cannot reach whdev: " + e.Failure }
