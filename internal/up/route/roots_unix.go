//go:build !windows

package route

import (
	"encoding/pem"
	"os"

	"k8s.io/client-go/util/cert"
)

// systemRoots reads the first bundle that this machine has, since package x509 does not give its own away.
func systemRoots() []byte {
	for _, file := range []string{
		os.Getenv("SSL_CERT_FILE"),
		"/etc/ssl/certs/ca-certificates.crt", // Debian, Alpine, Arch
		"/etc/pki/tls/certs/ca-bundle.crt",   // Fedora
		"/etc/ssl/ca-bundle.pem",             // openSUSE
		"/etc/ssl/cert.pem",                  // macOS, the BSDs
	} {
		text, _ := os.ReadFile(file) // most are absent
		if bundle := certificatesIn(text); len(bundle) > 0 {
			return bundle
		}
	}
	return nil
}

// certificatesIn leaves out comments, and a key that a file of the user's may have.
func certificatesIn(text []byte) (bundle []byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == cert.CertificateBlockType {
			bundle = append(bundle, pem.EncodeToMemory(block)...)
		}
	}
	return bundle
}
