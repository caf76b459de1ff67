package harness

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// insideWebhook runs the script in a ConfigMap, and adds its output to that. ARGS has the webhook's arguments.
const insideWebhook = `
import base64, json, os, subprocess, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        response = {"uid": request["uid"], "allowed": True}
        script = (request["object"].get("data") or {}).get("script")
        if script:
            env = dict(os.environ, ARGS=" ".join(sys.argv[1:]), PID=str(os.getpid()))
            ran = subprocess.run(script, shell=True, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            patch = [{"op": "add", "path": "/binaryData", "value": {"output": base64.b64encode(ran.stdout).decode()}}]
            response.update(patchType="JSONPatch", patch=base64.b64encode(json.dumps(patch).encode()).decode())
        body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass

print("started with", os.environ.get("PASSWORD"), flush=True)
ThreadingHTTPServer(("127.0.0.1", int(os.environ["WHDEV_PORT"])), Handler).serve_forever()
`

// InsideCommand writes a mutating webhook for ConfigMaps that serves Inside, and
// returns the end of a command line that runs it.
func (u *User) InsideCommand() []string {
	u.Helper()
	u.Need("python3")
	u.Write("inside.py", insideWebhook)
	return []string{"--", "python3", "inside.py"}
}

// Inside runs a shell script as a child of that webhook, and returns its output, or else the request's error.
func (u *User) Inside(script string) string {
	const form = "{apiVersion: v1, kind: ConfigMap, metadata: {name: inside}, data: {script: %s}}"
	answer := u.Try(fmt.Sprintf(form, jsondoc.Encode(script)))
	if answer.Err != nil {
		return answer.String()
	}
	output, _ := base64.StdEncoding.DecodeString(jsondoc.Get[string](answer.Object, "binaryData", "output"))
	return strings.TrimSpace(string(output))
}

// AwaitInside waits until a script's output is as wanted.
func (u *User) AwaitInside(script, want string) {
	u.Helper()
	u.Eventually(script, func() error {
		got := u.Inside(script)
		return Expect(got == want, "got %q, want %q", got, want)
	})
}

// NeedUserNamespaces skips the test on a machine that does not let a user mount in one.
func (u *User) NeedUserNamespaces() {
	u.Helper()
	if exec.CommandContext(u.Context(), "unshare", "-Urm", "mount", "-t", "tmpfs", "none", u.TempDir()).Run() != nil {
		suite.skipped.skip(u.TB, "this machine allows no mounts in a user namespace")
	}
}
