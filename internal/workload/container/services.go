package container

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file points the names of Services at their forwarded ports.

// Forward is a port of a Service that this machine reaches on loopback.
type Forward struct {
	Namespace, Name string
	Port, LocalPort int32
}

// Hosts are the names by which a pod in a namespace reaches the Service.
func (f Forward) Hosts(from string) []string {
	qualified := f.Name + "." + f.Namespace
	hosts := []string{qualified + ".svc.cluster.local", qualified + ".svc", qualified}
	if from == f.Namespace {
		hosts = append(hosts, f.Name)
	}
	return hosts
}

// Env has the variables that the kubelet gives a pod for the Service.
func (f Forward) Env() []string {
	prefix := strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
	return []string{prefix + "_SERVICE_HOST=" + loopback, prefix + "_SERVICE_PORT=" + strconv.Itoa(int(f.LocalPort))}
}

var (
	// hostAndPort is a word that may be an address, with the URL's scheme and user or the @ that come before it.
	hostAndPort = regexp.MustCompile(`([a-z][a-z0-9+]*://(?:[^@/\s]*@)?|@)?([\w.-]+)(?::(\d{1,5})\b)?`)
	serviceHost = regexp.MustCompile(`^([a-z0-9-]+)\.([a-z0-9-]+)\.svc(\.cluster\.local\.?)?$`)
	namesAHost  = regexp.MustCompile(`(?i)(host|hostname|addr|address|server|endpoint)$`).MatchString
)

// mention is a word in a value that may name a Service.
type mention struct{ before, host, port string }

func mentionOf(parts []string) mention {
	return mention{before: parts[1], host: parts[2], port: parts[3]}
}

// impliedPort is the one that is written, or else the scheme's. It is empty if there is neither.
func (m mention) impliedPort() string {
	scheme, _, _ := strings.Cut(m.before, "://")
	return cmp.Or(m.port, map[string]string{"http": "80", "https": "443"}[scheme])
}

func (t *translation) forwardFor(m mention) (Forward, bool) {
	for _, f := range t.local.Forwards {
		isForPort := m.impliedPort() == "" || m.impliedPort() == strconv.Itoa(int(f.Port))
		if isForPort && slices.Contains(f.Hosts(t.spec.Workload.Namespace), strings.TrimSuffix(m.host, ".")) {
			return f, true
		}
	}
	return Forward{}, false
}

// isPortOf reports whether a variable or flag such as DB_PORT has a sibling such as DB_HOST that names the Service.
func (t *translation) isPortOf(f Forward, name string) bool {
	prefix, isPort := strings.CutSuffix(strings.ToLower(name), "port")
	if !isPort || prefix == "" {
		return false
	}
	namesService := func(otherName, value string) bool {
		isSibling := strings.HasPrefix(strings.ToLower(otherName), prefix) && namesAHost(otherName)
		return isSibling && slices.Contains(f.Hosts(t.spec.Workload.Namespace), value)
	}
	for otherName, text := range t.variables {
		if namesService(otherName, text.Value) {
			return true
		}
	}
	args, _ := t.spec.arguments()
	isHostFlag := func(o option) bool { return o.value != nil && namesService(o.name, *o.value) }
	return slices.ContainsFunc(optionsIn(args), isHostFlag)
}

func (t *translation) withLocalServices(name, value string) string {
	for _, f := range t.local.Forwards {
		if value == strconv.Itoa(int(f.Port)) && t.isPortOf(f, name) {
			return strconv.Itoa(int(f.LocalPort))
		}
	}
	return hostAndPort.ReplaceAllStringFunc(value, func(found string) string {
		m := mentionOf(hostAndPort.FindStringSubmatch(found))
		f, isForwarded := t.forwardFor(m)
		// A bare word such as postgres may as well be the name of a user or a database.
		isWholeHostValue := found == value && namesAHost(name)
		isAddress := m.before != "" || m.port != "" || strings.Contains(m.host, ".") || isWholeHostValue
		if !isForwarded || !isAddress {
			return found
		}

		host := loopback
		if t.local.ResolvesServices && strings.HasPrefix(m.before, "https://") { // its certificate is for that name
			host = m.host
		}
		if m.before == "" && m.port == "" {
			return host
		}
		return m.before + net.JoinHostPort(host, strconv.Itoa(int(f.LocalPort)))
	})
}

// noteUnreached notes the other Services that a value names. It reads what may be shown.
func (t *translation) noteUnreached(text Text) {
	for _, parts := range hostAndPort.FindAllStringSubmatch(text.Shown, -1) {
		m := mentionOf(parts)
		service := serviceHost.FindStringSubmatch(m.host)
		if _, isForwarded := t.forwardFor(m); isForwarded || service == nil {
			continue
		}
		name, namespace := service[1], service[2]
		isWebhooksOwn := name == t.spec.Workload.Service && namespace == t.spec.Workload.Namespace
		isAPIServer := name == "kubernetes" && namespace == "default"
		target := "svc/" + namespace + "/" + name + ":" + cmp.Or(m.impliedPort(), "PORT")
		if !isWebhooksOwn && !isAPIServer && !slices.Contains(t.Unreached, target) {
			t.Unreached = append(t.Unreached, target)
		}
	}
}
