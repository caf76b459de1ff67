package certs

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPairVerifiesDespiteSkew(t *testing.T) {
	now, dir := time.Now(), filepath.Join(t.TempDir(), "certs")
	ca := must(LoadCA(t.TempDir(), now))
	must(ca.Ensure(dir, now, "laptop.example.com"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM)
	leaf := must(tls.LoadX509KeyPair(filepath.Join(dir, CertFile), filepath.Join(dir, KeyFile))).Leaf
	for _, host := range []string{"localhost", "127.0.0.1", "::1", "laptop.example.com"} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now.Add(-30 * time.Minute)}); err != nil {
			t.Error(err)
		}
	}
	if mode := must(os.Stat(filepath.Join(dir, KeyFile))).Mode().Perm(); mode != 0o600 {
		t.Errorf("the key has mode %o", mode)
	}
}

func TestEnsureKeepsRenewsAndLeavesAlone(t *testing.T) {
	now, home, dir := time.Now(), t.TempDir(), t.TempDir()
	ensure := func(at time.Time, want Action) {
		t.Helper()
		if got := must(must(LoadCA(home, at)).Ensure(dir, at)).Action; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	ensure(now, Written)
	key := must(os.ReadFile(filepath.Join(dir, KeyFile)))
	ensure(now.AddDate(0, 0, 7), Kept)
	ensure(now.AddDate(0, 0, 80), Renewed)
	if string(key) != string(must(os.ReadFile(filepath.Join(dir, KeyFile)))) {
		t.Error("the renewal changed the key, so a server could load a mixed pair")
	}
	if err := os.WriteFile(filepath.Join(dir, CertFile), []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	ensure(now, Foreign)
}

func TestAnotherUsersFolderIsRefused(t *testing.T) {
	theirs := t.TempDir()
	if os.Chown(theirs, 4321, 4321) != nil {
		t.Skip("only root can give a directory away")
	}
	if _, err := must(LoadCA(t.TempDir(), time.Now())).Ensure(filepath.Join(theirs, "certs"), time.Now()); err == nil {
		t.Fatal("a key was written where another user can swap it")
	}
}
