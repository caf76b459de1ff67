package reload

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/kballard/go-shellquote"
	sockets "github.com/shirou/gopsutil/v4/net"
	processes "github.com/shirou/gopsutil/v4/process"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/proxy"
)

const (
	// lookEvery is how often the ports of a process that is starting are looked at, and the limit for one look.
	lookEvery = time.Second
	// remarkAfter is when whdev says that the command has yet to listen, if it knows of no other port.
	remarkAfter = 10 * time.Second
	// maxTreeSize bounds the processes that one look visits.
	maxTreeSize = 100
)

// listeningAddresses are those of a process and its descendants, as far as the system tells.
func listeningAddresses(ctx context.Context, id int) (addresses []string) {
	ctx, cancel := context.WithTimeout(ctx, lookEvery)
	defer cancel()
	tree := []*processes.Process{{Pid: int32(id)}}
	for at := 0; at < min(len(tree), maxTreeSize); at++ {
		children, _ := tree[at].ChildrenWithContext(ctx) // it may have none, or have ended
		tree = append(tree, children...)
		open, _ := sockets.ConnectionsPidWithoutUidsWithContext(ctx, "tcp", tree[at].Pid)
		for _, socket := range open {
			if socket.Status == "LISTEN" {
				addresses = append(addresses, net.JoinHostPort(socket.Laddr.IP, strconv.Itoa(int(socket.Laddr.Port))))
			}
		}
	}
	return union(addresses)
}

// portWait decides what to tell a user whose command does not listen where it should.
type portWait struct {
	// seen are the addresses at the last look, and named those of the last remark.
	seen, named []string
	hasRemarked bool
}

// remark takes the result of a look, and returns "" if there is no news. An address is named at its
// second look, since a manager opens its other ports a moment before the webhook's.
func (w *portWait) remark(target *proxy.Target, addresses []string, waited time.Duration) string {
	isSteady := len(addresses) > 0 && slices.Equal(addresses, w.seen)
	w.seen = addresses
	waiting := "waiting for the command to listen on " + target.Address()
	switch {
	case isSteady && !slices.Equal(addresses, w.named):
		w.named = addresses
		w.hasRemarked = true
		if len(addresses) > 1 {
			return fmt.Sprintf("%s; it listens on %s, so if the webhook is at one of those, name it with --to",
				waiting, words.List(addresses))
		}
		return fmt.Sprintf("%s; it listens on %s, so if that is the webhook, pass --to %s",
			waiting, addresses[0], flagValueFor(addresses[0]))
	case waited >= remarkAfter && !w.hasRemarked:
		w.hasRemarked = true
		return waiting + "; if it uses another port, name that with --to"
	}
	return ""
}

// flagValueFor is the value of --to that reaches an address.
func flagValueFor(address string) string {
	host, port, _ := net.SplitHostPort(address) // JoinHostPort wrote it
	if host == "127.0.0.1" || host == "*" || net.ParseIP(host).IsUnspecified() {
		return port
	}
	return shellquote.Join(address)
}
