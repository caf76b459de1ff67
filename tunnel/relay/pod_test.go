package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestShutDownUndoesWhatWhdevHasNot(t *testing.T) {
	const late = propagationDelay + deletionWait
	for name, test := range map[string]struct {
		orderly, podStays bool
		undoError         error
		// undoneAt lists when undo is called.
		undoneAt []time.Duration
	}{
		"whdev said goodbye":               {orderly: true},
		"whdev died after its goodbye":     {orderly: true, podStays: true, undoneAt: []time.Duration{late}},
		"whdev was lost":                   {undoneAt: []time.Duration{0}},
		"the pod outlives the undo":        {podStays: true, undoneAt: []time.Duration{0, late}},
		"the undo fails, and the pod ends": {podStays: true, undoError: io.EOF, undoneAt: []time.Duration{0}},
	} {
		synctest.Test(t, func(t *testing.T) {
			terminated, deletePod := context.WithCancel(t.Context())
			defer deletePod()
			if !test.podStays {
				time.AfterFunc(time.Second, deletePod)
			}
			r := New(Options{})
			start := time.Now()
			var undoneAt []time.Duration
			err := r.shutDown(terminated, Ending{Orderly: test.orderly}, func() error {
				undoneAt = append(undoneAt, time.Since(start))
				if time.Since(start) == 0 && isClosed(r.released) {
					t.Errorf("%s: the held calls failed before the undo", name)
				}
				return test.undoError
			})
			if !errors.Is(err, test.undoError) || !slices.Equal(undoneAt, test.undoneAt) || !isClosed(r.released) {
				t.Errorf("%s: got %v, with undo at %v", name, err, undoneAt)
			}
		})
	}
}

func isClosed(channel chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func TestAttachJoinsTheTunnelPort(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = io.CopyN(conn, conn, int64(len("echo")))
		_ = conn.Close()
	}()

	staysOpen, closeInput := io.Pipe()
	defer func() { _ = closeInput.Close() }()
	var output bytes.Buffer
	address, _ := listener.Addr().(*net.TCPAddr)
	err = Attach(address.Port-1, io.MultiReader(strings.NewReader("echo"), staysOpen), &output)
	if err != nil || output.String() != "echo" {
		t.Errorf("got %q, %v", &output, err)
	}
}
