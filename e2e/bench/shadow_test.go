//go:build bench

package bench

import (
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
)

// BenchmarkShadow measures a dry-run create through the API server, whose installed webhook answers in each case.
func BenchmarkShadow(b *testing.B) {
	const (
		requests = 300
		pause    = 5 * time.Millisecond
	)
	u := h.NewUser(b)
	u.InstallShop(u.InstallWebhook().ClientConfig("/shop"), u)
	release := make(chan struct{})
	defer close(release)
	hanging := u.Webhook(func(h.Exchange) { <-release })
	cases := []struct {
		name           string
		flags          []string
		medians, tails samples
	}{
		{name: "no whdev"},
		{name: "`--tap`", flags: []string{"--tap", "shop"}},
		{name: "`--shadow`", flags: []string{"--shadow", "shop", "--to", u.Webhook(h.Exchange.Allow)}},
		{name: "`--shadow`, hanging", flags: []string{"--shadow", "shop", "--to", hanging}},
	}
	for range rounds {
		for i := range cases {
			c := &cases[i]
			stop := func() {}
			if c.flags != nil {
				stop = u.Up(c.flags...).Stop
			}
			var took []float64
			for range requests {
				took = append(took, milliseconds(func() { u.Must(u.Meets("installed")) }))
				time.Sleep(pause)
			}
			stop()
			c.medians = append(c.medians, quantile(took, 0.5))
			c.tails = append(c.tails, quantile(took, 0.99))
		}
	}
	heading("a dry-run create", "median, ms", "99th percentile, ms")
	for _, c := range cases {
		row(c.name, c.medians.String(), c.tails.String())
	}
}
