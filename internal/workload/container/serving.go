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
// Manifests then need not have one.

const (
	controllerRuntimeDir = "/tmp/k8s-webhook-server/serving-certs"
	certManagerDriver    = "csi.cert-manager.io"
)

var (
	suggestsCertificate = regexp.MustCompile(`(?i)cert|tls|ssl`).MatchString
	suggestsServing     = regexp.MustCompile(`(?i)webhook|serving|admission`).MatchString
	suggestsCA          = regexp.MustCompile(`(?i)(^|[^a-z])(root)?ca(certs?|bundle)?([^a-z]|$)`).MatchString
	suggestsKey         = regexp.MustCompile(`(?i)key`).MatchString
	suggestsPEM         = regexp.MustCompile(`(?i)\.(crt|pem|key)$|^(cert|key|ca)$`).MatchString
)

// Pair is a certificate with its key and its CA, in PEM.
type Pair struct{ Cert, Key, CA []byte }

// partFor tells which part a file holds from its original content, which may be empty, and from its name.
func (p Pair) partFor(name string, original []byte) []byte {
	hasKey := bytes.Contains(original, []byte("PRIVATE KEY-----"))
	switch {
	case hasKey && bytes.Contains(original, []byte("CERTIFICATE-----")):
		return slices.Concat(p.Key, p.Cert)
	case hasKey || suggestsKey(name):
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
			ref := referenceOfFiles(projection)
			if ref.Kind != workload.Secret {
				continue
			}
			sure := t.evidenceFor(v, ref, data.Contents[ref.Source].Data)
			isTiedGuess := sure == best && sure != certain && ref.Source != found
			switch {
			case sure > best:
				best = sure
				found = ref.Source
			case isTiedGuess:
				found = workload.Source{}
			}
		}
	}
	return found
}

func (t *translation) evidenceFor(v volume, secret reference, data map[string][]byte) evidence {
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
	isDispensable := secret.optional && len(keys) == 0
	switch {
	case len(found) > 0 || !awaitsPair || isDispensable:
		return noEvidence
	case !suggestsCertificate(names) || suggestsCA(names):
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
		data[key] = t.local.Serving.partFor(key, original[key])
	}
	return data, replaced
}

// standardNames are the keys of a TLS Secret.
func standardNames() []string { return []string{certs.CertFile, certs.KeyFile, certs.CAFile} }

// expectedServingKeys are the standard ones, and any that the container asks for by name.
func (t *translation) expectedServingKeys() []string {
	keys := standardNames()
	for _, v := range t.spec.volumes() {
		for _, projection := range v.projections {
			if ref := referenceOfFiles(projection); ref.Source == t.servingSecret {
				keys = append(keys, t.spec.keysAskedOf(v, ref)...)
			}
		}
	}
	return keys
}

func (s Spec) keysAskedOf(v volume, ref reference) []string {
	keys := s.filesNamedIn(v.MountPath)
	for _, item := range ref.items {
		keys = append(keys, item.Key)
	}
	if v.SubPath != "" {
		keys = append(keys, path.Base(v.SubPath))
	}
	return keys
}

// filesNamedIn returns those of a directory that the container's arguments and variables name.
func (s Spec) filesNamedIn(dir string) (names []string) {
	values := slices.Concat(s.Container.Command, s.Container.Args)
	for _, variable := range s.Container.Env {
		values = append(values, variable.Value)
	}
	for _, value := range values {
		for _, named := range pathsIn(value) {
			if path.Dir(named) == dir {
				names = append(names, path.Base(named))
			}
		}
	}
	return names
}

// getsCertificateElsewhere reports whether a CSI driver or an init container puts the pair in a volume.
func (t *translation) getsCertificateElsewhere(v volume) bool {
	if v.source.CSI != nil {
		return v.source.CSI.Driver == certManagerDriver
	}
	fillsIt := func(first corev1.Container) bool {
		isIt := func(mount corev1.VolumeMount) bool { return mount.Name == v.Name }
		return slices.ContainsFunc(first.VolumeMounts, isIt)
	}
	isFilled := v.isEmptyDir() && slices.ContainsFunc(t.spec.Workload.Template.Spec.InitContainers, fillsIt)
	isKey := func(name string) bool { return suggestsKey(name) && suggestsPEM(name) }
	isAskedForKey := slices.ContainsFunc(t.spec.filesNamedIn(v.MountPath), isKey)
	holdsPair := isAskedForKey || v.MountPath == controllerRuntimeDir
	return isFilled && holdsPair && t.servingSecret.Name == ""
}

func (t *translation) servingMount(v volume) Mount {
	mount := Mount{Path: v.MountPath, From: "whdev's certificate", Files: map[string]File{}}
	for _, name := range append(standardNames(), t.spec.filesNamedIn(v.MountPath)...) {
		if suggestsPEM(name) {
			mount.Files[name] = File{Data: t.local.Serving.partFor(name, nil), Mode: modeOf(nil)}
		}
	}
	return mount
}
