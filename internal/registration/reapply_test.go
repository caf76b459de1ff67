package registration

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAToolKeepsReverting(t *testing.T) {
	for gap, stopsAt := range map[time.Duration]int{time.Second: 8, 5 * time.Second: 8, 10 * time.Second: 0} {
		synctest.Test(t, func(t *testing.T) {
			all, got := reverts{}, 0
			for n := 1; n < 50 && got == 0; n++ {
				if !all.isOneOff("a") || !all.isOneOff("b") {
					got = n
				}
				time.Sleep(gap)
			}
			if got != stopsAt {
				t.Errorf("with a revert every %s, it stops at number %d", gap, got)
			}
		})
	}
}
