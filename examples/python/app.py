"""A pod webhook that gives each pod a team label, and refuses pods that run as root.

It speaks plain HTTP, which whdev accepts. In a cluster it needs TLS.
"""

import base64
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def mutate(pod):
    labels = pod["metadata"].get("labels")
    if labels is None:  # a patch cannot add below a map that is not there
        patch = [{"op": "add", "path": "/metadata/labels", "value": {"team": "unknown"}}]
    elif "team" not in labels:
        patch = [{"op": "add", "path": "/metadata/labels/team", "value": "unknown"}]
    else:
        return {"allowed": True}
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}


def validate(pod):
    if pod["spec"].get("securityContext", {}).get("runAsUser") == 0:
        return {"allowed": False, "status": {"message": "pods may not run as root"}}
    return {"allowed": True}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        decide = {"/mutate": mutate, "/validate": validate}.get(self.path.partition("?")[0])
        if decide is None:
            return self.send_error(404)
        request = review["request"]
        # The object is null on DELETE, and is no pod on exec or eviction.
        is_pod = request["kind"]["kind"] == "Pod" and request.get("object")
        response = decide(request["object"]) if is_pod else {"allowed": True}
        response["uid"] = request["uid"]
        body = json.dumps({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        """whdev logs each call."""


ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("WHDEV_PORT", 9443))), Handler).serve_forever()
