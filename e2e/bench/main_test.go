//go:build bench

// Package bench measures whdev beside its peers, and prints docs/figures.md's
// tables. It asserts nothing about time. Run it with make bench.
package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
)

const rounds = 5

func TestMain(m *testing.M) {
	if orders := os.Getenv(driveVariable); orders != "" {
		var d drive
		if err := json.Unmarshal([]byte(orders), &d); err != nil {
			panic(err)
		}
		if err := json.NewEncoder(os.Stdout).Encode(d.run()); err != nil {
			panic(err)
		}
		return
	}
	os.Exit(h.RunOnCluster(m))
}

// samples are one value for each round.
type samples []float64

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[min(int(q*float64(len(values))), len(values)-1)]
}

func (s samples) median() float64 { return quantile(s, 0.5) }

// String is the median, with the least and the most.
func (s samples) String() string {
	digits := 0
	for limit := 100.0; s.median() < limit && digits < 2; limit /= 10 {
		digits++
	}
	return fmt.Sprintf("%.*f (%.*f–%.*f)", digits, s.median(), digits, slices.Min(s), digits, slices.Max(s))
}

func milliseconds(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds() * 1000
}

func timed(do func()) (s samples) {
	for range rounds {
		s = append(s, milliseconds(do))
	}
	return s
}

func heading(cells ...string) {
	fmt.Printf("\n| %s |\n|%s\n", strings.Join(cells, " | "), strings.Repeat("---|", len(cells)))
}

func row(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }
