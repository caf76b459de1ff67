package certs

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/private"
)

// The names in a certificate directory, as in a kubernetes.io/tls Secret.
const (
	CertFile = "tls.crt"
	KeyFile  = "tls.key"
	CAFile   = "ca.crt"
)

// DefaultDir is the directory that controller-runtime reads.
func DefaultDir() string { return filepath.Join(os.TempDir(), "k8s-webhook-server", "serving-certs") }

// Action is what Ensure did.
type Action string

// The actions.
const (
	Written Action = "written"
	Renewed Action = "renewed"
	Kept    Action = "kept"
	// Foreign means that the pair is not whdev's, and was left alone.
	Foreign Action = "foreign"
)

// Receipt describes the pair in a directory.
type Receipt struct {
	Dir      string    `json:"dir"`
	Action   Action    `json:"action"`
	Hosts    []string  `json:"hosts,omitempty"`
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// String says what happened, in a line.
func (r Receipt) String() string {
	if r.Action == Foreign {
		return fmt.Sprintf("%s holds a pair that whdev did not write; left in place", r.Dir)
	}
	return fmt.Sprintf("%s in %s, valid until %s", r.Action, r.Dir, r.NotAfter.Format(time.DateOnly))
}

// Ensure leaves dir with a pair that is valid for loopback and the extra hosts.
// A renewal keeps the key, so a server that reloads never sees a mixed pair.
func (ca *CA) Ensure(dir string, now time.Time, extraHosts ...string) (Receipt, error) {
	if err := private.MkdirAll(dir); err != nil {
		return Receipt{}, fmt.Errorf("%w; name another directory with --cert-dir", err)
	}
	unlock, err := ca.lock()
	if err != nil {
		return Receipt{}, err
	}
	defer unlock()
	leaf, key, ours := readFolder(dir)
	if !ours {
		return Receipt{Dir: dir, Action: Foreign}, nil
	}
	receipt := Receipt{Dir: dir, Action: Written, Hosts: append([]string{"localhost", "127.0.0.1", "::1"}, extraHosts...)}
	if key != nil {
		wanted := receipt.Hosts
		receipt.Action, receipt.Hosts = Renewed, append(hostsOf(leaf), wanted...)
		if ca.stillServes(leaf, now, wanted) {
			receipt.Action, receipt.NotAfter = Kept, leaf.NotAfter
		}
	} else if key, err = newKey(); err != nil {
		return Receipt{}, err
	}
	slices.Sort(receipt.Hosts)
	receipt.Hosts = slices.Compact(receipt.Hosts)
	if receipt.Action == Kept {
		return receipt, nil
	}
	pair, err := ca.issue(now, key, receipt.Hosts)
	if err != nil {
		return Receipt{}, err
	}
	receipt.NotAfter = pair.NotAfter
	return receipt, ca.write(dir, pair)
}

// write puts the certificate first: it is what shows whose pair this is, if
// whdev is killed between the two.
func (ca *CA) write(dir string, pair Pair) error {
	if err := private.WriteFile(filepath.Join(dir, CertFile), pair.CertPEM); err != nil {
		return err
	}
	if err := private.WriteFile(filepath.Join(dir, KeyFile), pair.KeyPEM); err != nil {
		return err
	}
	path := filepath.Join(dir, CAFile)
	if stored, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) && !madeByWhdev(stored) {
		return nil
	}
	return private.WriteFile(path, ca.PEM)
}

func (ca *CA) stillServes(leaf *x509.Certificate, now time.Time, hosts []string) bool {
	missing := func(host string) bool { return leaf.VerifyHostname(host) != nil }
	return leaf.CheckSignatureFrom(ca.certificate) == nil && leaf.NotBefore.Before(now) &&
		!Pair{NotAfter: leaf.NotAfter}.Due(now) && !slices.ContainsFunc(hosts, missing)
}

// readFolder returns whdev's pair, if it is whole, and whether whdev may write.
func readFolder(dir string) (leaf *x509.Certificate, key *ecdsa.PrivateKey, ours bool) {
	certPEM, certErr := os.ReadFile(filepath.Join(dir, CertFile))
	keyPEM, keyErr := os.ReadFile(filepath.Join(dir, KeyFile))
	if errors.Is(keyErr, fs.ErrNotExist) {
		return nil, nil, errors.Is(certErr, fs.ErrNotExist) || madeByWhdev(certPEM)
	}
	leaf, key, err := parsePair(certPEM, keyPEM)
	return leaf, key, err == nil && madeByWhdev(certPEM)
}

func madeByWhdev(certPEM []byte) bool {
	block, _ := pem.Decode(certPEM)
	if block == nil {
		return false
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	return err == nil && slices.Contains(certificate.Issuer.Organization, organization)
}

func hostsOf(leaf *x509.Certificate) []string {
	hosts := slices.Clone(leaf.DNSNames)
	for _, ip := range leaf.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}
