package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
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
		options := x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now.Add(-30 * time.Minute)}
		if _, err := leaf.Verify(options); err != nil {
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

func TestAnotherUsersDirectoryIsRefused(t *testing.T) {
	theirs := t.TempDir()
	if os.Chown(theirs, 4321, 4321) != nil {
		t.Skip("only root can give a directory away")
	}
	if _, err := must(LoadCA(t.TempDir(), time.Now())).Ensure(filepath.Join(theirs, "certs"), time.Now()); err == nil {
		t.Fatal("a key was written where another user can swap it")
	}
}

func TestTheCAIsKeptWhileItCanServe(t *testing.T) {
	now := time.Now()
	for name, test := range map[string]struct {
		at   time.Time
		kept bool
	}{
		"nine years on":              {now.AddDate(9, 0, 0), true},
		"two months before its end":  {now.AddDate(9, 10, 0), false},
		"with the clock a week back": {now.AddDate(0, 0, -7), false},
	} {
		home := t.TempDir()
		first := must(LoadCA(home, now))
		if kept := bytes.Equal(must(LoadCA(home, test.at)).PEM, first.PEM); kept != test.kept {
			t.Errorf("%s: kept is %v", name, kept)
		}
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestADamagedCAIsNotReplaced(t *testing.T) {
	home := t.TempDir()
	write(t, filepath.Join(home, "ca.pem"), "damaged")
	if _, err := LoadCA(home, time.Now()); err == nil || !strings.Contains(err.Error(), "delete the file") {
		t.Errorf("got %v", err)
	}
}

func TestARenewalKeepsEarlierHostsAndTheUsersCAFile(t *testing.T) {
	now, dir := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC), t.TempDir()
	write(t, filepath.Join(dir, CAFile), "mine")
	ca := must(LoadCA(t.TempDir(), now))
	must(ca.Ensure(dir, now, "a.example.com"))

	receipt := must(ca.Ensure(dir, now, "b.example.com"))
	if got := strings.Join(receipt.Hosts, " "); got != "127.0.0.1 ::1 a.example.com b.example.com localhost" {
		t.Errorf("the hosts are %s", got)
	}
	if receipt.String() != "renewed in "+dir+", valid until 2030-04-01" {
		t.Errorf("the receipt says %s", receipt)
	}
	if got := must(must(LoadCA(t.TempDir(), now)).Ensure(dir, now)).Action; got != Renewed {
		t.Errorf("another CA's pair is %s", got)
	}
	if got := must(os.ReadFile(filepath.Join(dir, CAFile))); string(got) != "mine" {
		t.Errorf("ca.crt is now %s", got)
	}
}
