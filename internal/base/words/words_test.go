package words

import (
	"strings"
	"testing"
	"time"
)

func TestWords(t *testing.T) {
	for _, test := range []struct{ got, want string }{
		{Count(1, "call"), "1 call"},
		{Count(0, "call"), "0 calls"},
		{List(nil), ""},
		{List([]string{"a"}), "a"},
		{List(strings.Fields("a b")), "a and b"},
		{List(strings.Fields("a b c d e f")), "a, b, c, d, e and f"},
		{List(strings.Fields("a b c d e f g")), "a, b, c, d, e and 2 more"},
		{Duration(1500 * time.Microsecond), "1.5ms"},
		{Duration(250 * time.Millisecond), "250ms"},
		{Duration(2500 * time.Millisecond), "2.5s"},
		{Duration(90400 * time.Millisecond), "1m30s"},
		{Cut("abcd", 4), "abcd"},
		{Cut("abcde", 4), "abc…"},
		{Cut("äöüß", 4), "äöüß"},
		{Cut("äöüßé", 4), "äöü…"},
		{DidYouMean("sideEffect", []string{"rules", "sideEffects"}), "; did you mean sideEffects?"},
		{DidYouMean("pdos", []string{"pods"}), "; did you mean pods?"},
		{DidYouMean("nod", []string{"pods", "node"}), "; did you mean node?"},
		{DidYouMean("pods", []string{"pods", "secrets"}), ""},
	} {
		if test.got != test.want {
			t.Errorf("got %q, want %q", test.got, test.want)
		}
	}
}
