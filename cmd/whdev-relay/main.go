// Command whdev-relay runs in the relay pod. It carries the API server's calls
// to whdev, and removes the run from the cluster when whdev is gone.
package main

import (
	"context"
	"encoding/hex"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/tunnel/relay"
)

// deletionWait is how long after its work the relay expects its pod to be deleted.
const deletionWait = 20 * time.Second

func main() {
	port := flag.Int("port", 10250, "the port for the API server's calls; the tunnel is on the next one, on loopback")
	generation := flag.String("tag", "", "the run to remove when whdev is gone")
	tokenHash := flag.String("token-sha256", "", "the hash of the token that whdev presents")
	attach := flag.Bool("attach", false, "join stdin and stdout to a running relay's tunnel port")
	flag.Parse()
	tunnel := net.JoinHostPort("127.0.0.1", strconv.Itoa(*port+1))
	var err error
	if *attach {
		err = pipe(tunnel)
	} else {
		err = serve(":"+strconv.Itoa(*port), tunnel, *generation, *tokenHash)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// pipe is the far end of a tunnel over exec.
func pipe(address string) error {
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	done := make(chan error, 2)
	go func() { _, err := io.Copy(conn, os.Stdin); done <- err }()
	go func() { _, err := io.Copy(os.Stdout, conn); done <- err }()
	return <-done
}

func serve(frontAddress, tunnelAddress, generation, tokenHash string) error {
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	hash, err := hex.DecodeString(tokenHash)
	if err != nil {
		return fmt.Errorf("--token-sha256: %w", err)
	}
	api, err := rawclient.InCluster()
	if err != nil {
		return err
	}
	front, err := new(net.ListenConfig).Listen(terminated, "tcp", frontAddress)
	if err != nil {
		return err
	}
	tunnel, err := new(net.ListenConfig).Listen(terminated, "tcp", tunnelAddress)
	if err != nil {
		return err
	}
	check := sync.OnceValue(func() error { return canUndo(api, generation) })
	go func() { _ = check() }() // the answer is ready by the time whdev asks
	r := relay.New(relay.Options{TokenHash: hash, Timeouts: relay.DefaultTimeouts(), Check: check})
	go func() { log.Print(r.Server.Serve(front)) }()
	go func() { log.Print(r.ServeTunnel(tunnel)) }()

	ending := r.Wait(terminated)
	log.Print(ending.Reason)
	if !ending.Orderly {
		err = cleanUp(api, generation)
	}
	// API servers take a moment to see that the configurations are gone.
	time.Sleep(100 * time.Millisecond)
	r.Release()
	if err == nil {
		select {
		case <-terminated.Done():
		case <-time.After(deletionWait): // whdev has died between its goodbye and its last write
			err = cleanUp(api, generation)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	r.Server.Close(ctx)
	return err
}

// canUndo proves that the relay can read its plan, before anything relies on it.
func canUndo(api rawclient.API, generation string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
	defer cancel()
	return undo.Retry(ctx, 50*time.Millisecond, func() error {
		if _, err := undo.Load(ctx, api, generation); err != nil {
			return fmt.Errorf("the relay cannot read its undo plan from the API server, so it could not clean up "+
				"(does a NetworkPolicy block its egress?): %w", err)
		}
		return nil
	})
}

func cleanUp(api rawclient.API, generation string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	refusals := 0
	return undo.Retry(ctx, 500*time.Millisecond, func() error {
		err := undo.Carry(ctx, api, generation, undo.Plan.Execute)
		if rawclient.HasCode(err, http.StatusForbidden) || rawclient.HasCode(err, http.StatusUnauthorized) {
			// The relay's permissions go with the owner ClusterRole. An API server that has just
			// started also refuses for a moment, so one refusal proves nothing.
			if refusals++; refusals > 20 {
				return nil
			}
		}
		if err != nil {
			log.Print("cleaning up: ", err)
		}
		return err
	})
}
