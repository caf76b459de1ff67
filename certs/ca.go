// Package certs makes the development CA and its serving certificates, and
// keeps a pair in the directory that the local webhook reads.
//
// LoadCA comes first. CA.Issue then makes a certificate in memory, and CA.Ensure one on disk.
package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/filelock"
	"github.com/whdev/whdev/internal/base/private"
)

const (
	// organization marks the certificates that whdev may replace. Format names their layout on
	// disk, for a later version to go by; nothing reads it yet.
	organization = "whdev development"
	format       = "format 1"

	caLifetime   = 10 * 365 * 24 * time.Hour
	leafLifetime = 90 * 24 * time.Hour
	// backdate covers a cluster whose clock is behind, as a suspended VM's is.
	backdate = 48 * time.Hour

	lockLimit = 5 * time.Second
)

// CA signs serving certificates. Its key never leaves the machine.
type CA struct {
	// PEM is the CA's certificate, which is what a caBundle holds.
	PEM         []byte
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	lockPath    string
}

// Pair is a serving certificate and its key.
type Pair struct {
	CertPEM, KeyPEM []byte
	NotAfter        time.Time
}

// Due reports whether a third or less of the certificate's life is left.
func (p Pair) Due(now time.Time) bool { return p.NotAfter.Sub(now) <= leafLifetime/3 }

// LoadCA returns the CA that is kept in dir. It makes one if there is none, or
// if the one there would not outlive a new serving certificate.
func LoadCA(dir string, now time.Time) (*CA, error) {
	if err := private.MkdirAll(dir); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "ca.pem")
	ca := &CA{lockPath: path + ".lock"}
	unlock, err := ca.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()

	stored, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ca.create(path, now)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the CA: %w", err)
	}
	if err := ca.parse(stored); err != nil {
		return nil, fmt.Errorf("reading the CA in %s: %w; delete the file to have a new one made", path, err)
	}

	hasBegun := ca.certificate.NotBefore.Before(now)
	outlivesALeaf := ca.certificate.NotAfter.After(now.Add(leafLifetime))
	if hasBegun && outlivesALeaf {
		return ca, nil
	}
	return ca.create(path, now)
}

// create makes ca a new one, and stores its certificate and key at path.
func (ca *CA) create(path string, now time.Time) (*CA, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	self := template("whdev CA", now, caLifetime)
	self.IsCA = true
	self.MaxPathLenZero = true
	self.KeyUsage = x509.KeyUsageCertSign
	pair, err := sign(self, key, self, key)
	if err != nil {
		return nil, err
	}

	stored := slices.Concat(pair.CertPEM, pair.KeyPEM)
	if err := private.WriteFile(path, stored); err != nil {
		return nil, err
	}
	return ca, ca.parse(stored)
}

// Issue makes a serving certificate for the given DNS names and IP addresses.
func (ca *CA) Issue(now time.Time, hosts ...string) (Pair, error) {
	key, err := newKey()
	if err != nil {
		return Pair{}, err
	}
	return ca.issue(now, key, hosts)
}

func (ca *CA) issue(now time.Time, key *ecdsa.PrivateKey, hosts []string) (Pair, error) {
	leaf := template("whdev webhook", now, leafLifetime)
	leaf.KeyUsage = x509.KeyUsageDigitalSignature
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	return sign(leaf, key, ca.certificate, ca.key)
}

// lock keeps two whdev processes from writing certificates at once.
func (ca *CA) lock() (unlock func(), err error) {
	unlock, err = filelock.Acquire(context.Background(), ca.lockPath, lockLimit)
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("another whdev has held %s for 5 s; stop it and try again", ca.lockPath)
	}
	return unlock, err
}

func (ca *CA) parse(stored []byte) (err error) {
	ca.certificate, ca.key, err = parsePair(stored, stored)
	if err != nil {
		return err
	}
	ca.PEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.certificate.Raw})
	return nil
}

func parsePair(certPEM, keyPEM []byte) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, nil, err
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok {
		return nil, nil, errors.New("the key is not an ECDSA key")
	}
	return pair.Leaf, key, nil
}

func newKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

func template(name string, now time.Time, lifetime time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{
			CommonName:         name,
			Organization:       []string{organization},
			OrganizationalUnit: []string{format},
		},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		BasicConstraintsValid: true,
	}
}

// sign makes subject, with its key, a certificate of issuer's.
func sign(
	subject *x509.Certificate, key *ecdsa.PrivateKey,
	issuer *x509.Certificate, issuerKey *ecdsa.PrivateKey,
) (Pair, error) {
	der, err := x509.CreateCertificate(rand.Reader, subject, issuer, key.Public(), issuerKey)
	if err != nil {
		return Pair{}, fmt.Errorf("making a certificate for %q: %w", subject.DNSNames, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	return Pair{
		CertPEM:  pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:   pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		NotAfter: subject.NotAfter,
	}, nil
}
