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

	leaf, key, mayWrite := readPair(dir)
	if !mayWrite {
		return Receipt{Dir: dir, Action: Foreign}, nil
	}
	needed := append([]string{"localhost", "127.0.0.1", "::1"}, extraHosts...)
	if key == nil {
		key, err = newKey()
		if err != nil {
			return Receipt{}, err
		}
		return ca.issueInto(Receipt{Dir: dir, Action: Written, Hosts: sortedSet(needed)}, now, key)
	}

	hosts := sortedSet(append(hostsOf(leaf), needed...))
	if ca.stillServes(leaf, now, needed) {
		return Receipt{Dir: dir, Action: Kept, Hosts: hosts, NotAfter: leaf.NotAfter}, nil
	}
	return ca.issueInto(Receipt{Dir: dir, Action: Renewed, Hosts: hosts}, now, key)
}

func sortedSet(hosts []string) []string { return slices.Compact(slices.Sorted(slices.Values(hosts))) }

// issueInto writes a certificate for the receipt's hosts into its directory, and completes the receipt.
func (ca *CA) issueInto(receipt Receipt, now time.Time, key *ecdsa.PrivateKey) (Receipt, error) {
	pair, err := ca.issue(now, key, receipt.Hosts)
	if err != nil {
		return Receipt{}, err
	}
	receipt.NotAfter = pair.NotAfter
	return receipt, ca.write(receipt.Dir, pair)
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
	stored, err := os.ReadFile(path)
	isUsersOwn := !errors.Is(err, fs.ErrNotExist) && !madeByWhdev(stored)
	if isUsersOwn {
		return nil
	}
	return private.WriteFile(path, ca.PEM)
}

func (ca *CA) stillServes(leaf *x509.Certificate, now time.Time, hosts []string) bool {
	isFromThisCA := leaf.CheckSignatureFrom(ca.certificate) == nil
	isCurrent := leaf.NotBefore.Before(now) && !Pair{NotAfter: leaf.NotAfter}.Due(now)
	lacksAHost := slices.ContainsFunc(hosts, func(host string) bool { return leaf.VerifyHostname(host) != nil })
	return isFromThisCA && isCurrent && !lacksAHost
}

// readPair returns whdev's pair, if the directory has all of it, and whether whdev may write there.
func readPair(dir string) (leaf *x509.Certificate, key *ecdsa.PrivateKey, mayWrite bool) {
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
