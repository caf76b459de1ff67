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

// Whichever scheme whdev tries first, one kind of server complains: Python's plain ones log a TLS
// hello or wait on it, and Go's TLS ones log whatever is not a hello. So whdev looks at the process
// that listens, and begins with the scheme that it will take quietly. A wrong guess is corrected.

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
	if isGoProgram(program) {
		return true // Go's plain servers refuse a hello at once, and in silence
	}
	commandLine, _ := server.CmdlineWithContext(ctx) // without it there is no flag
	return tlsFlag.MatchString(commandLine)
}

func isGoProgram(program string) bool {
	_, err := buildinfo.ReadFile(program)
	return err == nil
}

// isForwarder reports whether a program listens for a server that is elsewhere.
func isForwarder(program string) bool {
	forwarders := []string{"docker-proxy", "com.docker.backend", "rootlessport", "gvproxy", "kubectl", "ssh", "socat"}
	return slices.Contains(forwarders, strings.TrimSuffix(filepath.Base(program), ".exe"))
}
