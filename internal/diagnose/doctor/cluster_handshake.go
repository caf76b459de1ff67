package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
)

const (
	handshakeTimeout = 4 * time.Second
	// maxHandshakes is how many of a Service's pods are asked for their certificate.
	maxHandshakes = 6
)

// handshake is the result of asking a server for its certificates.
type handshake struct {
	certificates []*x509.Certificate
	err          error
}

// refused goes by the text, which is all that a port-forward passes on.
func (h handshake) refused() bool { return h.err != nil && strings.Contains(h.err.Error(), "refused") }

func (h handshake) notTLS() bool { return errors.As(h.err, new(tls.RecordHeaderError)) }

// askForCertificates shakes hands with a server, and sends it nothing else.
func askForCertificates(ctx context.Context, serverName string, open func() (io.ReadWriteCloser, error)) handshake {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()

	done := make(chan handshake, 1)
	go func() { // a port-forward cannot be interrupted while it opens
		stream, err := open()
		if err != nil {
			done <- handshake{err: err}
			return
		}
		conn := tls.Client(kube.AsConn(stream), &tls.Config{
			ServerName:         serverName,
			InsecureSkipVerify: true, //nolint:gosec // certificateFindings judges the certificate
			MinVersion:         tls.VersionTLS12,
		})
		result := handshake{err: conn.HandshakeContext(ctx)}
		if result.err == nil {
			result.certificates = conn.ConnectionState().PeerCertificates
		}
		_ = stream.Close()
		done <- result
	}()

	select {
	case result := <-done:
		return result
	case <-ctx.Done():
		return handshake{err: context.Cause(ctx)}
	}
}

func plainHTTP(where string) findings.Finding {
	return findings.New(findings.Error, findings.HTTPToHTTPS,
		"%s speaks plain HTTP, and the API server only calls HTTPS", where).
		Try("turn TLS on, or point at the webhook's port and not at one for metrics or health")
}

type podHandshake struct {
	pod *corev1.Pod
	handshake
}

// shakeHands asks the ready pods for their certificates, by port-forward.
func (c *clusterSnapshot) shakeHands(ctx context.Context, s *server, ready []corev1.Pod) {
	var results []*podHandshake
	for i := range min(len(ready), maxHandshakes) {
		results = append(results, &podHandshake{pod: &ready[i]})
	}

	serverName := s.service.Name + "." + s.service.Namespace + ".svc"
	forEach(results, func(result *podHandshake) {
		pod := result.pod
		result.handshake = askForCertificates(ctx, serverName, func() (io.ReadWriteCloser, error) {
			return c.client.Pod(pod.Namespace, pod.Name).PortForward(int(s.targetPort(&pod.Spec)))
		})
	})
	s.judgeHandshakes(results)
}

func (s *server) judgeHandshakes(results []*podHandshake) {
	var withoutWebhook []string
	for _, result := range results {
		if result.err == nil {
			s.certificates = result.certificates
		} else if result.refused() || result.notTLS() {
			withoutWebhook = append(withoutWebhook, result.pod.Name)
		}
	}
	if s.certificates != nil {
		if len(withoutWebhook) > 0 {
			s.note(findings.New(findings.Error, findings.ServiceSelectsWrongPods,
				"%s also selects %s, where no webhook listens", s.name(), words.List(withoutWebhook)).
				Because("that share of the calls is refused").
				Try("select on a label that only the webhook's pods have"))
		}
		return
	}

	first := results[0]
	switch {
	case first.refused():
		// One that listens on its pod address alone looks the same, and the dry run clears it.
		f := findings.New(findings.Error, findings.WrongPort,
			"%s sends calls to port %d, where nothing listens in the pod %s",
			s.name(), s.targetPort(&first.pod.Spec), first.pod.Name).
			Try("set targetPort to the port that the webhook listens on")
		s.observations = append(s.observations, observation{Finding: f, portLooksClosed: true})
	case first.notTLS():
		s.note(plainHTTP("the port behind " + s.name()))
	default:
		s.note(notChecked("the certificate of the pod "+first.pod.Name, first.err))
	}
}

// localServer examines a url that means this machine to the API server too.
// Any other is left to the dry run: it need not be the same host from here.
func (c *clusterSnapshot) localServer(ctx context.Context, w *examinedWebhook) *server {
	address, err := w.address()
	if err != nil || !kube.IsLoopbackHost(address.Hostname()) || address.Port() == "" {
		return &server{}
	}
	// With nodes, an API server on loopback is most likely in a container or behind a tunnel.
	if !c.client.IsLoopback() || !c.nodes().None {
		return &server{}
	}

	result := askForCertificates(ctx, address.Hostname(), func() (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address.Host)
	})
	switch {
	case result.refused():
		w.note(findings.New(findings.Error, findings.BackendNotReady, "nothing listens on %s", address.Host).
			Try("start the webhook, or delete its configuration"))
	case result.notTLS():
		w.note(plainHTTP(address.Host))
	}
	return &server{certificates: result.certificates}
}
