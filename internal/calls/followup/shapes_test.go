package followup

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

func TestWhichObjectsHaveOneShape(t *testing.T) {
	for _, test := range []struct {
		a, b   string
		isSame bool
	}{
		{`{"spec":{"a":1}}`, `{"spec":{"a":2},"metadata":{"labels":{"x":"y"}}}`, true},
		{`{"l":[{"a":1}]}`, `{"l":[{"a":1},{"a":2}]}`, true},
		{`{"l":[{"a":1}]}`, `{"l":[{"a":1},{"b":2}]}`, false},
		{`{"spec":{"a":0}}`, `{"spec":{"a":1}}`, false},
		{`{"spec":{"a":false}}`, `{"spec":{}}`, false},
		{`{"a":{"b":1,"c":1}}`, `{"a":{"b":1},"c":1}`, false},
	} {
		isSame := shapeOf(jsondoc.Parse([]byte(test.a)), "v2") == shapeOf(jsondoc.Parse([]byte(test.b)), "v2")
		if isSame != test.isSame {
			t.Errorf("%s and %s: got %v", test.a, test.b, isSame)
		}
	}
}

func TestWhenAShapeIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s shapes
		try := func(result tripResult, want bool, when string) {
			t.Helper()
			got := s.claim(trip{})
			if got {
				s.release(trip{result: result})
			}
			if got != want {
				t.Errorf("%s: got %v", when, got)
			}
		}
		try(unanswered, true, "at first")
		try(sound, true, "after no answer")
		try(sound, false, "right after a sound trip")
		time.Sleep(soundFor)
		try(lossy, true, "later")
		time.Sleep(soundFor)
		try(lossy, false, "after a reported loss")
		s.forget()
		try(lossy, true, "after a reload")
	})
}

func TestShapesAreBounded(t *testing.T) {
	var s shapes
	for n := range 3 * maxShapes {
		if one := (trip{shape: shape(n), result: sound}); s.claim(one) {
			s.release(one)
		}
	}
	claimed := 0
	for n := range 2 * maxWaitingTrips {
		if s.claim(trip{shape: shape(n)}) {
			claimed++
		}
	}
	if len(s.dueAt) > maxShapes || claimed != maxWaitingTrips {
		t.Errorf("%d are remembered, and %d wait", len(s.dueAt), claimed)
	}
}
