package analyze

import "testing"

func TestWhatARoundTripLoses(t *testing.T) {
	for _, test := range [][3]string{
		{`{"spec":{"a":1,"b":"x"}}`, `{}`, "loses spec.a and spec.b"},
		{`{"spec":{"a":1,"b":"x"}}`, `{"spec":{"a":0,"b":"y"}}`, "loses spec.a, and changes spec.b"},
		{`{"spec":{"l":["a","b"]}}`, `{"spec":{"l":["a"]}}`, "loses spec.l[1]"},
		{`{"spec":{"l":["a","b"]}}`, `{"spec":{"l":["b","a"]}}`, ""},
		{`{"spec":{"a":0,"b":{}}}`, `{"spec":{"c":1}}`, ""},
		{`{"spec":{"q":"1000m","n":2,"d":"60s"}}`, `{"spec":{"q":"1","n":"2","d":"1m0s"}}`, ""},
		{`{"spec":{"a":false,"b":0,"c":""}}`, `{"spec":{"a":true,"b":1,"c":"x"}}`, "changes spec.a and spec.b"},
		{`{"spec":{"a":"5M","b":"1.10"}}`, `{"spec":{"a":"5m","b":"1.1"}}`, "changes spec.a and spec.b"},
		{`{"spec":{"a":3,"b":"1Ki","c":0}}`, `{"spec":{"a":3.0,"b":"1024","c":0.0}}`, ""},
		{`{"spec":{"t":"2030-01-01T13:00:00.5+01:00"}}`, `{"spec":{"t":"2030-01-01T12:00:00Z"}}`, ""},
	} {
		losses := Losses([]byte(test[0]), []byte(test[1]))
		if got := Lossy("v2", losses).Message; got != "a round trip through v2 "+test[2] {
			t.Errorf("%s to %s: got %q", test[0], test[1], got)
		}
	}
}
