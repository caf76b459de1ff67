package jsondoc

import (
	"strings"
	"testing"
)

func TestChanges(t *testing.T) {
	for _, test := range []struct{ before, after, want string }{
		{`{"a":1}`, `{"a":1,"b":null}`, ``},
		{`{}`, `{"a":{"b.c":{"d":1},"e":{}}}`, `a["b.c"].d=1 a.e={}`},
		{`{"a":{"b":1,"c":2}}`, `{"a":{}}`, `a.b=null a.c=null`},
		{`{"a":{"b":1}}`, `{}`, `a=null`},
		{`{"a":1}`, `{"a":{"b":2}}`, `a.b=2`},
		{`{"a":["x"]}`, `{"a":["y","x"]}`, `a=["y","x"]`},
		{`{}`, `{"a":[{"name":"x"}]}`, `a=[{"name":"x"}]`},
		{`{"a":[{"name":"x","v":1}]}`, `{"a":[{"name":"y"},{"name":"x","v":2}]}`, `a[0]={"name":"y"} a[1].v=2`},
		{`{"a":[{"name":"x"}]}`, `{"a":[{"name":"y"}]}`, `a=[{"name":"y"}]`},
		{`{"a":[{"name":"x"},{"name":"y"}]}`, `{"a":[{"name":"y"},{"name":"x"}]}`, `a=[{"name":"y"},{"name":"x"}]`},
		{`{"a":[{"k":1}]}`, `{"a":[{"k":2}]}`, `a[0].k=2`},
		{`{"a":[{"k":1}]}`, `{"a":[]}`, `a=[]`},
	} {
		var got []string
		for _, change := range Changes(Parse([]byte(test.before)), Parse([]byte(test.after))) {
			got = append(got, change.Path.String()+"="+string(Encode(change.Is)))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s to %s: got %q, want %s", test.before, test.after, got, test.want)
		}
	}
}
