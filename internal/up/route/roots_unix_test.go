//go:build !windows

package route

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/whdev/whdev/tunnel/wire"
)

func TestTheRelayGetsRootsOnlyWhereABundleIsLacking(t *testing.T) {
	const root = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
	const other = "# a comment\n-----BEGIN OTHER-----\nAAAA\n-----END OTHER-----\n"
	file := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(file, []byte(other+root), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SSL_CERT_FILE", file)

	for _, test := range []struct {
		config wire.Config
		want   string
	}{
		{tapping("own"), ""},
		{tapping(""), root},
		{wire.Config{Splits: map[string]wire.Split{"/a": {}}}, ""},
		{wire.Config{Splits: map[string]wire.Split{"/a": {Installed: &wire.Upstream{}}}}, root},
	} {
		if got := string(withPublicRoots(test.config).PublicRoots); got != test.want {
			t.Errorf("%+v: got %q", test.config, got)
		}
	}
}
