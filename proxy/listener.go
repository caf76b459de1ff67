package proxy

import (
	"context"
	"debug/buildinfo"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	sockets "github.com/shirou/gopsutil/v4/net"
	"github.com/shirou/gopsutil/v4/process"
)

// No bytes are welcome to both kinds of server. Python's plain ones log a TLS
// hello or wait on it, and Go's TLS ones log whatever is not one. Only the first
// try is a guess, and the process that listens says which try is the quiet one.

const lookUpLimit = time.Second

// listener is the id of the process that listens on a port, or 0 if that is not known.
type listener int32

func (t *Target) findListener() listener {
	if !t.Loopback() {
		return 0
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookUpLimit)
	defer cancel()
	all, _ := sockets.ConnectionsWithoutUidsWithContext(ctx, "tcp") // without them it is not known
	var found listener
	for _, socket := range all {
		if socket.Status == "LISTEN" && strconv.Itoa(int(socket.Laddr.Port)) == t.Port {
			found = max(found, listener(socket.Pid))
		}
	}
	return found
}

var tlsFlag = regexp.MustCompile(`(?i)\s--?[a-z.-]*(cert|ssl|tls|keystore)`)

// expectsTLS reports whether TLS is the better first try.
func (l listener) expectsTLS(port string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), lookUpLimit)
	defer cancel()
	server := process.Process{Pid: int32(l)}
	program, err := server.ExeWithContext(ctx)
	if l == 0 || err != nil || isForwarder(program) {
		return strings.HasSuffix(port, "443")
	}
	if _, err := buildinfo.ReadFile(program); err == nil {
		return true // Go's plain servers refuse a hello at once, and in silence
	}
	commandLine, _ := server.CmdlineWithContext(ctx) // without it there is no flag
	return tlsFlag.MatchString(commandLine)
}

// isForwarder reports whether a program listens for a server that is elsewhere.
func isForwarder(program string) bool {
	name := strings.TrimSuffix(filepath.Base(program), ".exe")
	return slices.Contains([]string{"docker-proxy", "com.docker.backend", "rootlessport", "gvproxy", "kubectl", "ssh", "socat"}, name)
}
