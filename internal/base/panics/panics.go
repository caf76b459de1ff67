// Package panics keeps a fault in a diagnostic from ending the proxy.
package panics

import (
	"fmt"
	"regexp"
	"runtime/debug"
	"strings"

	"k8s.io/klog/v2"
)

// Error is a panic that was caught. It leaves out the panic's value, which may quote a Secret.
type Error struct{ kind, location string }

func (e *Error) Error() string {
	return fmt.Sprintf("whdev itself has a bug (a panic of type %s at %s); please report it", e.kind, e.location)
}

var ownFrame = regexp.MustCompile(`\ngithub\.com/whdev/.*\n\t.*/(\w+/\w+\.go:\d+)`)

// Catch runs work, and returns its panic as an *Error. The stack goes to the debug log.
func Catch(work func()) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case *Error: // it comes from another goroutine
			err = value
		default:
			_, stack, _ := strings.Cut(string(debug.Stack()), "\npanic(")
			caught := &Error{kind: fmt.Sprintf("%T", value), location: "an unknown line"}
			if frame := ownFrame.FindStringSubmatch(stack); frame != nil {
				caught.location = frame[1]
			}
			klog.Errorf("%v\n%s", caught, stack)
			err = caught
		}
	}()
	work()
	return nil
}
