package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

const (
	handshakeLimit = 4 * time.Second
	// maxShaken is how many of a Service's pods are asked for their certificate.
	maxShaken = 6
)

// handshake returns the certificates that a server shows, and sends it nothing else.
func handshake(ctx context.Context, name string, open func() (io.ReadWriteCloser, error)) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	defer cancel()
	var chain []*x509.Certificate
	done := make(chan error, 1)
	go func() {
		stream, err := open()
		if err == nil {
			conn := tls.Client(kube.AsConn(stream), &tls.Config{ServerName: name, InsecureSkipVerify: true, MinVersion: tls.VersionTLS12}) //nolint:gosec // the caller judges the certificate
			if err = conn.HandshakeContext(ctx); err == nil {
				chain = conn.ConnectionState().PeerCertificates
			}
			_ = stream.Close()
		}
		done <- err
	}()
	select {
	case err := <-done:
		return chain, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func isRefused(err error) bool { return err != nil && strings.Contains(err.Error(), "refused") }

func plainHTTP(where string) findings.Finding {
	return findings.New(findings.Error, findings.HTTPToHTTPS, "%s speaks plain HTTP, and the API server only calls HTTPS", where).
		Try("turn TLS on, or point at the webhook's port and not at one for metrics or health")
}

// shakeHands asks the ready pods for their certificates, by port-forward.
func (w *world) shakeHands(ctx context.Context, s *server, ready []corev1.Pod) {
	ready = ready[:min(len(ready), maxShaken)]
	chains, errs, indexes := make([][]*x509.Certificate, len(ready)), make([]error, len(ready)), make([]int, len(ready))
	for i := range indexes {
		indexes[i] = i
	}
	forEach(indexes, func(i int) {
		chains[i], errs[i] = handshake(ctx, s.service.Name+"."+s.service.Namespace+".svc", func() (io.ReadWriteCloser, error) {
			return w.client.Pod(ready[i].Namespace, ready[i].Name).PortForward(int(s.targetPort(&ready[i].Spec)))
		})
	})
	var deaf []string
	for i, pod := range ready {
		if errs[i] == nil {
			s.chain = chains[i]
		} else if isRefused(errs[i]) || errors.As(errs[i], new(tls.RecordHeaderError)) {
			deaf = append(deaf, pod.Name)
		}
	}
	switch port := s.targetPort(&ready[0].Spec); {
	case s.chain != nil && len(deaf) > 0:
		s.add(findings.New(findings.Error, findings.ServiceSelectsWrongPods, "%s also selects %s, where no webhook listens", s.name(), words.List(deaf)).
			Because("that share of the calls is refused").Try("select on a label that only the webhook's pods have"))
	case s.chain != nil:
	case isRefused(errs[0]):
		// One that listens on its pod address alone looks the same, and the dry run clears it.
		s.add(findings.New(findings.Error, findings.WrongPort, "%s sends calls to port %d, where nothing listens in the pod %s", s.name(), port, ready[0].Name).
			Try("set targetPort to the port that the webhook listens on"))
	case errors.As(errs[0], new(tls.RecordHeaderError)):
		s.add(plainHTTP("the port behind " + s.name()))
	default:
		s.add(notChecked("the certificate of the pod "+ready[0].Name, errs[0]))
	}
}

// localServer examines a url that means this machine to the API server too.
// Any other is left to the dry run: it need not be the same host from here.
func (w *world) localServer(ctx context.Context, c *caller) *server {
	address, err := url.Parse("https://" + webhook.Backend(c.to))
	if err != nil || w.client == nil || !w.client.IsLoopback() || !kube.IsLoopbackHost(address.Hostname()) || address.Port() == "" || w.hasNodes(ctx) {
		return nil
	}
	s := &server{}
	s.chain, err = handshake(ctx, address.Hostname(), func() (io.ReadWriteCloser, error) { return new(net.Dialer).DialContext(ctx, "tcp", address.Host) })
	if isRefused(err) {
		s.add(findings.New(findings.Error, findings.BackendNotReady, "nothing listens on %s", address.Host).Try("start the webhook, or delete its configuration"))
	} else if errors.As(err, new(tls.RecordHeaderError)) {
		s.add(plainHTTP(address.Host))
	}
	return s
}
