package analyze

import (
	"strings"
	"testing"
)

func TestAnExitNamesTheUsersOwnLine(t *testing.T) {
	for want, output := range map[string]string{
		"SyntaxError: expected ':', at /app/app.py:3": `  File "/app/app.py", line 3
    def mutate()
                ^
SyntaxError: expected ':'`,
		"SyntaxError: Unexpected number, at /app/app.js:4": `file:///app/app.js:4
})
 ^

SyntaxError: Unexpected number
    at wrapSafe (node:internal/modules/cjs/loader:1464:18)`,
		"Error: Cannot find module 'left', at /app/app.js:1": `Error: Cannot find module 'left'
Require stack:
- /app/app.js
    at require (node:internal/modules/helpers:179:18)
    at Object.<anonymous> (/app/app.js:1:1)`,
		"an uncaught throw, at /app/app.js:2": "/app/app.js:2\nthrow 1\n^\n1",
		"';' expected, at Webhook.java:12": "" +
			"Webhook.java:12: error: ';' expected\n1 error\nerror: compilation failed",
		"java.io.IOException: no file, at Main.java:7": `Exception in thread "main" java.lang.Error: start
	at com.example.Main.main(Main.java:7)
Caused by: java.io.IOException: no file
	at java.base/java.io.FileInputStream.open0(Native Method)
	... 1 more`,
		"undefined: x, at cmd/main.go:9": "# app/cmd\n./cmd/main.go:9:2: undefined: x\nmake: *** [run] Error 1",
		`panic: no "file", at /app/main.go:5`: "" +
			"panic: no \"file\"\n\ngoroutine 1 [running]:\nmain.main()\n\t/app/main.go:5 +0x1",
		"no config, at main.go:31": "F0102 15:04:05.000001      17 main.go:31] no config",
		"start: no kind, at /app/cmd/main.go:80": "" +
			`{"msg":"start","error":"no kind","stacktrace":"main.main\n\t/app/cmd/main.go:80"}`,
		"setup failed, at /app/cmd/main.go:80": "2027-01-02T05:00:00Z\tERROR\tsetup\tfailed\nmain.main\n" +
			"\t/app/cmd/main.go:80\nruntime.main\n\t/go/src/runtime/proc.go:285\nexit status 1",
		"": "E0102 15:04:05.000001      17 main.go:31] long ago\n" +
			"I0102 15:04:06.000001      17 main.go:40] all is well",
	} {
		if got, _ := ParseExit(strings.Split("starting\n"+output, "\n")); got.String() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
