// Command whdev-relay runs in the relay pod. It carries the API server's calls
// to whdev, and removes the run from the cluster when whdev is gone.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/whdev/whdev/tunnel/relay"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var flags relay.PodFlags
	flag.IntVar(&flags.Port, "port", 10250,
		"the port for the API server's calls; the tunnel is on the next one, on loopback")
	flag.StringVar(&flags.Generation, "tag", "", "the run to remove when whdev is gone")
	flag.StringVar(&flags.TokenHash, "token-sha256", "", "the hash of the token that whdev presents")
	attach := flag.Bool("attach", false, "join stdin and stdout to a running relay's tunnel port")
	flag.Parse()

	if *attach {
		return relay.Attach(flags.Port, os.Stdin, os.Stdout)
	}
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	return relay.RunInPod(terminated, flags)
}
