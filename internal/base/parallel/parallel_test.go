package parallel

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAtMostLimitRunAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := EachUpTo(3, make([]int, 7), func(int) error {
			time.Sleep(time.Second)
			return nil
		})
		if took := time.Since(start); err != nil || took != 3*time.Second {
			t.Errorf("7 items of 1s, 3 at a time, took %s: %v", took, err)
		}
	})
}

func TestErrorsComeInTheOrderOfTheItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failAfter := func(pause time.Duration) error {
			if pause == 0 {
				return nil
			}
			time.Sleep(pause)
			return errors.New(pause.String())
		}
		items := []time.Duration{0, 2 * time.Second, time.Second}
		if err := Each(items, failAfter); err == nil || err.Error() != "2s\n1s" {
			t.Errorf("Each: %v", err)
		}
		if err := FirstError(items, failAfter); err == nil || err.Error() != "2s" {
			t.Errorf("FirstError: %v", err)
		}
	})
}
