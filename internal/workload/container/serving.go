package container

import (
	"bytes"
	"crypto/x509"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/workload"
)

// This file finds the pod's serving certificate, and puts whdev's in its place.
// The pod's own key then never reaches the disk, and manifests need not have one.

const (
	controllerRuntimeDir = "/tmp/k8s-webhook-server/serving-certs"
	certManagerDriver    = "csi.cert-manager.io"
)

var (
	suggestsCertificate = regexp.MustCompile(`(?i)cert|tls|ssl`).MatchString
	suggestsServing     = regexp.MustCompile(`(?i)webhook|serving|admission`).MatchString
	suggestsCA          = regexp.MustCompile(`(?i)(^|[^a-z])(root)?ca(cert|bundle|[^a-z]|$)`).MatchString
	suggestsKey         = regexp.MustCompile(`(?i)key`).MatchString
	suggestsPEM         = regexp.MustCompile(`(?i)\.(crt|pem|key)$|^(cert|key|ca)$`).MatchString
)

// Pair is a certificate with its key and its CA, in PEM.
type Pair struct{ Cert, Key, CA []byte }

// partFor guesses from a file's name which part it holds.
func (p Pair) partFor(name string) []byte {
	switch {
	case suggestsKey(name):
		return p.Key
	case suggestsCA(name):
		return p.CA
	}
	return p.Cert
}

// withLocalCertificates returns the data with whdev's certificates in it, and notes the other Secrets' values.
func (t *translation) withLocalCertificates(data Data) Data {
	contents := map[workload.Source]workload.Content{}
	maps.Copy(contents, data.Contents)
	contents[rootCA()] = workload.Content{Data: map[string][]byte{certs.CAFile: t.local.APIServerCA}}

	var replaced []string
	t.servingSecret = t.findServingSecret(data)
	if t.servingSecret.Name != "" {
		var serving map[string][]byte
		serving, replaced = t.withLocalPair(contents[t.servingSecret].Data)
		contents[t.servingSecret] = workload.Content{Data: serving}
	}
	for source, content := range contents {
		for key, value := range content.Data {
			isWhdevs := source == t.servingSecret && slices.Contains(replaced, key)
			if source.Kind == workload.Secret && !isWhdevs {
				t.Secrets = append(t.Secrets, string(value))
			}
		}
	}
	slices.Sort(t.Secrets)
	return Data{Contents: contents, Tokens: data.Tokens}
}

// evidence is how sure it is that a Secret holds the serving certificate.
type evidence int

const (
	noEvidence evidence = iota
	// These two are for a Secret that has no certificate yet, or cannot be read.
	namedLikeACertificate
	namedLikeTheWebhooks
	certain
)

func (t *translation) findServingSecret(data Data) (found workload.Source) {
	best := noEvidence
	for _, v := range t.spec.volumes() {
		for _, projection := range v.projections {
			source := referenceOfFiles(projection).Source
			if source.Kind != workload.Secret {
				continue
			}
			if sure := t.evidenceFor(v, source, data.Contents[source].Data); sure > best {
				best = sure
				found = source
			}
		}
	}
	return found
}

func (t *translation) evidenceFor(v volume, secret workload.Source, data map[string][]byte) evidence {
	if _, isDefault := Below(controllerRuntimeDir, v.MountPath); isDefault {
		return certain
	}
	w := t.spec.Workload
	isForService := func(c *x509.Certificate) bool { return c.VerifyHostname(w.Service+"."+w.Namespace+".svc") == nil }
	found := certificatesIn(data)
	if w.Service != "" && slices.ContainsFunc(found, isForService) {
		return certain
	}

	// A certificate for another name is the process's way to something else, such as a database.
	keys := slices.Collect(maps.Keys(data))
	awaitsPair := len(keys) == 0 || slices.ContainsFunc(keys, suggestsPEM)
	names := strings.Join([]string{secret.Name, v.Name, v.MountPath}, " ")
	switch {
	case len(found) > 0 || !awaitsPair || !suggestsCertificate(names):
		return noEvidence
	case suggestsServing(names):
		return namedLikeTheWebhooks
	}
	return namedLikeACertificate
}

func certificatesIn(data map[string][]byte) (all []*x509.Certificate) {
	for _, value := range data {
		chain, _ := cert.ParseCertsPEM(value) // most values are none
		all = append(all, chain...)
	}
	return all
}

// withLocalPair returns the serving Secret's data with whdev's pair, and the keys that have a part of that.
func (t *translation) withLocalPair(original map[string][]byte) (data map[string][]byte, replaced []string) {
	replaced = slices.DeleteFunc(slices.Collect(maps.Keys(original)), func(key string) bool {
		return !suggestsPEM(key) && !bytes.Contains(original[key], []byte("-----BEGIN "))
	})
	if len(replaced) == 0 {
		replaced = t.expectedServingKeys()
	}
	data = map[string][]byte{}
	maps.Copy(data, original)
	for _, key := range replaced {
		data[key] = t.local.Serving.partFor(key)
	}
	return data, replaced
}

// expectedServingKeys are those of a TLS Secret, and any that the container asks for by name.
func (t *translation) expectedServingKeys() []string {
	keys := []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey, certs.CAFile}
	values := slices.Concat(t.spec.Container.Command, t.spec.Container.Args)
	for _, variable := range t.spec.Container.Env {
		values = append(values, variable.Value)
	}
	for _, v := range t.spec.volumes() {
		for _, projection := range v.projections {
			if ref := referenceOfFiles(projection); ref.Source == t.servingSecret {
				keys = append(keys, keysAskedOf(v, ref, values)...)
			}
		}
	}
	return keys
}

func keysAskedOf(v volume, ref reference, values []string) (keys []string) {
	for _, item := range ref.items {
		keys = append(keys, item.Key)
	}
	if v.SubPath != "" {
		keys = append(keys, path.Base(v.SubPath))
	}
	for _, value := range values {
		for _, named := range pathsIn(value) {
			if path.Dir(named) == v.MountPath {
				keys = append(keys, path.Base(named))
			}
		}
	}
	return keys
}

// servingMount is for a volume that a CSI driver fills with a certificate.
func (t *translation) servingMount(v volume) Mount {
	mount := Mount{Path: v.MountPath, From: "whdev's certificate", Files: map[string]File{}}
	for _, name := range []string{certs.CertFile, certs.KeyFile, certs.CAFile} {
		mount.Files[name] = File{Data: t.local.Serving.partFor(name), Mode: modeOf(nil)}
	}
	return mount
}
