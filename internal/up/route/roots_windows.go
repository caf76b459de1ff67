package route

import (
	"encoding/pem"
	"unsafe"

	"golang.org/x/sys/windows"
	"k8s.io/client-go/util/cert"
)

// systemRoots lists the store of trusted roots, since package x509 does not give them away.
func systemRoots() (bundle []byte) {
	store, err := windows.CertOpenSystemStore(0, windows.StringToUTF16Ptr("ROOT"))
	if err != nil {
		return nil
	}
	defer func() { _ = windows.CertCloseStore(store, 0) }()

	var root *windows.CertContext
	for {
		root, err = windows.CertEnumCertificatesInStore(store, root)
		if err != nil {
			return bundle
		}
		der := unsafe.Slice(root.EncodedCert, root.Length) //nolint:gosec // the system owns that memory
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})...)
	}
}
