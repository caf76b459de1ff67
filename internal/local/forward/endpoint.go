package forward

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/kube"
)

const (
	// A port-forward whose connection has ended is kept for the next, which spares that a TLS
	// handshake and an upgrade. There are maxIdle of them at most, each for idleLimit.
	maxIdle   = 8
	idleLimit = 30 * time.Second
)

// endpoint is a port of one pod.
type endpoint struct {
	namespace, pod string
	port           int

	mu   sync.Mutex
	idle []*idlePorts
}

// idlePorts is one stay among the idle, so that its timer cannot end a later one.
type idlePorts struct{ *kube.Ports }

func (e *endpoint) dial(ctx context.Context, client *kube.Client) (*kube.Conn, error) {
	if ports := e.takeIdle(); ports != nil {
		if conn, err := ports.Open(e.port); err == nil {
			return conn, nil
		}
	}
	ports, err := client.Pod(e.namespace, e.pod).Ports(ctx)
	if err != nil {
		return nil, err
	}
	return ports.Open(e.port)
}

func (e *endpoint) takeIdle() *kube.Ports {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.idle) == 0 {
		return nil
	}
	latest := e.idle[len(e.idle)-1]
	e.idle = e.idle[:len(e.idle)-1]
	return latest.Ports
}

func (e *endpoint) keep(ports *kube.Ports) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.idle) >= maxIdle {
		ports.Close()
		return
	}
	kept := &idlePorts{ports}
	e.idle = append(e.idle, kept)
	time.AfterFunc(idleLimit, func() { e.expire(kept) })
}

func (e *endpoint) expire(kept *idlePorts) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if at := slices.Index(e.idle, kept); at >= 0 {
		e.idle = slices.Delete(e.idle, at, at+1)
		kept.Close()
	}
}
