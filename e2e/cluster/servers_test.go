//go:build e2e

package cluster

import (
	"strings"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

const pythonApps = `import base64, json

def answer(body):
    review = json.loads(body)
    patch = b'[{"op": "add", "path": "/metadata/labels", "value": {"team": "unknown"}}]'
    review["response"] = {
        "uid": review.pop("request")["uid"],
        "allowed": True,
        "patchType": "JSONPatch",
        "patch": base64.b64encode(patch).decode(),
    }
    return json.dumps(review).encode()

def wsgi(environ, start):
    start("200 OK", [("Content-Type", "application/json")])
    return [answer(environ["wsgi.input"].read())]

async def asgi(scope, receive, send):
    body, more = b"", True
    while more:
        part = await receive()
        body, more = body + part["body"], part["more_body"]
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": answer(body)})
`

const expressApp = `const express = require("express");
const patch = btoa('[{"op": "add", "path": "/metadata/labels", "value": {"team": "unknown"}}]');
express().use(express.json()).post("/mutate", ({ body: { request, ...review } }, response) =>
  response.json({ ...review, response: { uid: request.uid, allowed: true, patchType: "JSONPatch", patch } })
).listen(process.env.PORT, "127.0.0.1");
`

func TestOrdinaryServersGetTheirCalls(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it does not depend on the cluster's version")
	}
	const gunicorn = "gunicorn --bind 127.0.0.1:$PORT --access-logfile - "
	for name, command := range map[string]string{
		"gunicorn":          gunicorn + "apps:wsgi",
		"gunicorn with TLS": gunicorn + "--certfile $WHDEV_TLS_CERT --keyfile $WHDEV_TLS_KEY apps:wsgi",
		"uvicorn":           "uvicorn --port $PORT --lifespan off apps:asgi",
		"Express":           "node app.js",
		"JDK":               "java Webhook.java",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := h.NewUser(t)
			u.Need(strings.Fields(command)[0])
			u.Example("java")
			u.Write("whdev.yaml", "")
			u.Write("apps.py", pythonApps)
			u.Write("app.js", expressApp)
			u.Write("pod.yaml", h.Pod("b", ""))
			if name == "Express" {
				u.Shell("npm install --prefix . --silent --no-audit --ignore-scripts express@5.1.0")
			}
			up := u.StartUp("--mutate", "pods=/mutate", "--to", u.FreePort(), "--", "sh", "-c", "exec "+command)
			up.Await("is ready")
			u.Contains(u.Try(h.Pod("a", "")).String(), `"team":"unknown"`)
			u.Contains(u.Run(0, "replay", "-f", "pod.yaml").Stdout, "team: unknown")
			up.Stop()
			for line := range strings.Lines(up.Output()) {
				if strings.HasPrefix(line, "webhook |") {
					u.Lacks(line, "WARNING", "ERROR", "Invalid", "OPTIONS", "Exception")
				}
			}
		})
	}
}
