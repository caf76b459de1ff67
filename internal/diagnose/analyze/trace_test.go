package analyze

import (
	"strings"
	"testing"
)

func TestTraceNamesTheUsersOwnLine(t *testing.T) {
	for want, output := range map[string]string{
		"panic: boom, at /app/internal/webhook/pod.go:31": "" +
			`2027-01-02T05:00:00Z	ERROR	admission	Observed a panic	{"panic": "boom", ` +
			`"stacktrace": "goroutine 1 [running]:\n` +
			`k8s.io/apimachinery/pkg/util/runtime.logPanic()\n` +
			`\t/go/pkg/mod/k8s.io/apimachinery@v0.37.2/pkg/util/runtime/runtime.go:132 +0xbc\n` +
			`panic({0x1, 0x2})\n\t/usr/local/go/src/runtime/panic.go:783 +0x132\n` +
			`example.com/shop/internal/webhook.(*D).Default(0x1)\n\t/app/internal/webhook/pod.go:31 +0x1d\n"}`,
		"KeyError: 'labels', at /app/app.py:9": `Traceback (most recent call last):
  File "/venv/lib/python3.11/site-packages/flask/app.py", line 1511, in wsgi_app
  File "/app/app.py", line 9, in mutate
    pod["labels"]
  File "/usr/lib/python3.11/json/decoder.py", line 337, in decode
KeyError: 'labels'`,
		"TypeError: x is undefined, at /app/app.js:4": `TypeError: x is undefined
    at parse (/app/node_modules/lib/index.js:1:2)
    at mutate (/app/app.js:4:17)
    at Server.emit (node:events:518:28)`,
		"java.lang.NullPointerException: no spec, at Mutator.java:22": `java.lang.NullPointerException: no spec
	at java.base/java.util.Objects.requireNonNull(Objects.java:233)
	at com.example.Mutator.mutate(Mutator.java:22)`,
	} {
		if got, _ := ParseTrace(strings.Split("listening\n"+output, "\n")); got.String() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got, ok := ParseTrace([]string{"INFO no panic here", "at noon"}); ok {
		t.Errorf("found %q in ordinary output", got)
	}
}
