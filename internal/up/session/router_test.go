package session

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/up/route"
	"github.com/whdev/whdev/tunnel/wire"
)

// recordingRoute keeps its last configuration, and refuses one with an upstream.
type recordingRoute struct {
	route.Route
	config wire.Config
}

func (r *recordingRoute) Configure(_ context.Context, config wire.Config) error {
	if len(config.Upstreams) > 0 {
		return errors.New("unreachable")
	}
	r.config = config
	return nil
}

func TestARenewalKeepsTheSettingsThatTheRouteTook(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		ca, err := certs.LoadCA(dir, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		recording := &recordingRoute{}
		s := &Session{router: &router{route: recording, ca: ca, host: "relay.test"}}
		taken := s.router.Configure(t.Context(), func(config *wire.Config) { config.Prefix = "/secret/" })
		refused := s.router.Configure(t.Context(), func(config *wire.Config) {
			config.Upstreams = map[string]wire.Upstream{"/a": {}}
		})
		if taken != nil || refused == nil {
			t.Fatalf("got %v and %v", taken, refused)
		}
		first := recording.config.CertPEM

		const day = 24 * time.Hour
		for _, step := range []struct {
			after   time.Duration
			renewed bool
		}{{day, false}, {88 * day, true}} {
			time.Sleep(step.after)
			err := s.RenewCertificate(t.Context())
			renewed := !bytes.Equal(recording.config.CertPEM, first)
			if err != nil || renewed != step.renewed || recording.config.Prefix != "/secret/" {
				t.Errorf(
					"after %s: renewed is %v, with the prefix %q: %v",
					step.after,
					renewed,
					recording.config.Prefix,
					err,
				)
			}
		}
	})
}
