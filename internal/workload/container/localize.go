package container

import (
	"net"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file rewrites the paths and addresses in a value for this machine.

// FirstUnprivilegedPort is the lowest that a process may bind without root.
const FirstUnprivilegedPort = 1024

var (
	// absolutePath is one within a value, with what stands before it. The path of a URL is none.
	absolutePath = regexp.MustCompile(`(^|file:(?://)?|[\s=,;:"'@(\[])(/[^/\s=,;:"')\]&][^\s=,;:"')\]&]*)`)
	// ownAddress is one that a pod's process may listen on: a scheme, every interface or loopback, and a port.
	ownAddress = regexp.MustCompile(`^(https?://)?(|0\.0\.0\.0|\[::\]|\+|\*|localhost|127\.0\.0\.1):(\d{1,5})$`)
	namesAPort = regexp.MustCompile(`(?i)port$`).MatchString
)

func pathsIn(value string) (paths []string) {
	for _, found := range absolutePath.FindAllStringSubmatch(value, -1) {
		paths = append(paths, path.Clean(found[2]))
	}
	return paths
}

// localize rewrites the value of the variable or flag of that name.
func (t *translation) localize(name string, text Text) Text {
	rewrite := func(value string) string {
		return t.withLocalServices(name, t.withLocalPaths(t.withLocalAddress(name, value)))
	}
	t.noteUnreached(text)
	return Text{Value: rewrite(text.Value), Shown: rewrite(text.Shown)}
}

func (t *translation) withLocalPaths(value string) string {
	return absolutePath.ReplaceAllStringFunc(value, func(found string) string {
		parts := absolutePath.FindStringSubmatch(found)
		before, named := parts[1], parts[2]
		if !t.isCarried(path.Clean(named)) {
			return found
		}
		return before + t.local.Root + filepath.FromSlash(named)
	})
}

// isCarried reports whether a path is in a carried volume, or is a directory that only such volumes fill.
func (t *translation) isCarried(name string) bool {
	return slices.ContainsFunc(t.Mounts, func(mount Mount) bool {
		_, isWithin := Below(mount.Path, name)
		isItsDirectory := name == path.Dir(mount.Path) && !t.local.Exists(name)
		return isWithin || isItsDirectory
	})
}

// missingMountIn finds a path that lies in a volume which is not carried, and that this machine lacks too.
func (t *translation) missingMountIn(value string) (mountPath string, found bool) {
	for _, named := range pathsIn(value) {
		for _, mountPath := range t.missingMounts {
			_, isWithin := Below(mountPath, named)
			if isWithin && !t.isCarried(named) && !t.local.Exists(mountPath) {
				return mountPath, true
			}
		}
	}
	return "", false
}

// withLocalAddress moves the webhook to its local port. It turns an address on every interface into one on
// loopback, since a pod's interfaces are not open to the laptop's network, and gives that a port that needs no root.
func (t *translation) withLocalAddress(name, value string) string {
	webhooksPort := t.spec.Workload.Port()
	isWebhooks := func(port string) bool { return webhooksPort != 0 && port == strconv.Itoa(int(webhooksPort)) }
	localPort := strconv.Itoa(int(t.local.Port))
	address := ownAddress.FindStringSubmatch(value)
	switch {
	case isWebhooks(value) && namesAPort(name):
		return localPort
	case value == "0.0.0.0":
		return loopback
	case address == nil:
		return value
	}

	scheme, host, port := address[1], address[2], address[3]
	number, _ := strconv.Atoi(port) // it is digits
	isLoopback := host == "localhost" || host == loopback
	switch {
	case isWebhooks(port):
		port = localPort
	case isLoopback: // which may as well be a sidecar's
		return value
	case number < FirstUnprivilegedPort:
		port = "0"
	}
	return scheme + net.JoinHostPort(loopback, port)
}

// LocalPort is the port that a stand-in for the container will listen on if it is told no other, or 0
// where that is not known or needs root.
func (s Spec) LocalPort(takesPodArgs bool) int32 {
	port := s.Workload.Port()
	digits := strconv.Itoa(int(port))
	setsIt := func(arg string) bool { return strings.HasSuffix(arg, digits) }
	commandLine := slices.Concat(s.Container.Command, s.Container.Args)
	isSetByLostArgument := !takesPodArgs && slices.ContainsFunc(commandLine, setsIt)
	if port < FirstUnprivilegedPort || isSetByLostArgument {
		return 0
	}
	return port
}
