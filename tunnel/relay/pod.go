package relay

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/tunnel/wire"
)

const (
	// propagationDelay is the moment that API servers take to see that the configurations are gone.
	propagationDelay = 100 * time.Millisecond
	// deletionWait is how long after its work the relay expects its pod to be deleted.
	deletionWait = 20 * time.Second
	// closeLimit is the wait for the last answers to be written.
	closeLimit  = time.Second
	attachLimit = 5 * time.Second
)

// PodFlags are what whdev tells the relay on its command line.
type PodFlags struct {
	// Port takes the API server's calls.
	Port int
	// Generation names the undo plan to carry out.
	Generation string
	// TokenHash is the SHA-256 of the laptop's token, in hexadecimal.
	TokenHash string
}

func tunnelAddress(port int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(wire.TunnelPort(port)))
}

// RunInPod carries calls until the run is over, and undoes the run unless whdev has.
// Terminated ends when the pod is told to stop.
func RunInPod(terminated context.Context, flags PodFlags) error {
	tokenHash, err := hex.DecodeString(flags.TokenHash)
	if err != nil {
		return fmt.Errorf("--token-sha256: %w", err)
	}
	api, err := rawclient.InCluster()
	if err != nil {
		return err
	}
	var listening net.ListenConfig
	calls, err := listening.Listen(terminated, "tcp", ":"+strconv.Itoa(flags.Port))
	if err != nil {
		return err
	}
	streams, err := listening.Listen(terminated, "tcp", tunnelAddress(flags.Port))
	if err != nil {
		return err
	}

	check := sync.OnceValue(func() error { return canUndo(api, flags.Generation) })
	go func() { _ = check() }() // the answer is ready by the time whdev asks
	r := New(Options{TokenHash: tokenHash, Timeouts: DefaultTimeouts(), Check: check})
	go func() { log.Print(r.Server.Serve(calls)) }()
	go func() { log.Print(r.ServeTunnel(streams)) }()

	ending := r.Wait(terminated)
	log.Print(ending.Reason)
	return r.shutDown(terminated, ending, func() error { return undoRun(api, flags.Generation) })
}

// shutDown undoes the run if that is the relay's job, and only then fails the held calls.
func (r *Relay) shutDown(terminated context.Context, ending Ending, undo func() error) (err error) {
	if !ending.Orderly {
		err = undo()
	}
	<-time.After(propagationDelay) // also in a pod that is told to stop, whose callers will try again
	r.Release()

	if err == nil {
		select {
		case <-terminated.Done():
		case <-time.After(deletionWait): // whdev has died between its goodbye and its last write
			err = undo()
		}
	}

	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	r.Server.Close(ctx)
	return err
}

// Attach is the far end of a tunnel over exec. It joins input and output to the tunnel port of the
// relay that takes calls on port, until either side ends.
func Attach(port int, input io.Reader, output io.Writer) error {
	dialer := net.Dialer{Timeout: attachLimit}
	conn, err := dialer.DialContext(context.Background(), "tcp", tunnelAddress(port))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	done := make(chan error, 2)
	carry := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		done <- err
	}
	go carry(conn, input)
	go carry(output, conn)
	return <-done
}
