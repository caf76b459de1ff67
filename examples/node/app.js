// A pod webhook that gives each pod a team label, and refuses pods that run as root.
const fs = require("node:fs");
const https = require("node:https");
const { json } = require("node:stream/consumers");

function mutate(pod) {
  const labels = pod.metadata.labels;
  if (labels && "team" in labels) return { allowed: true };
  // A patch cannot add below a map that is not there.
  const operation = labels
    ? { op: "add", path: "/metadata/labels/team", value: "unknown" }
    : { op: "add", path: "/metadata/labels", value: { team: "unknown" } };
  return { allowed: true, patchType: "JSONPatch", patch: Buffer.from(JSON.stringify([operation])).toString("base64") };
}

function validate(pod) {
  if (pod.spec.securityContext?.runAsUser === 0) return { allowed: false, status: { message: "pods may not run as root" } };
  return { allowed: true };
}

const routes = new Map([["/mutate", mutate], ["/validate", validate]]);
const { WHDEV_TLS_CERT = "tls.crt", WHDEV_TLS_KEY = "tls.key", WHDEV_PORT = 9443 } = process.env;

https.createServer({ cert: fs.readFileSync(WHDEV_TLS_CERT), key: fs.readFileSync(WHDEV_TLS_KEY) }, async (incoming, outgoing) => {
  const decide = routes.get(incoming.url.split("?")[0]);
  if (!decide) return outgoing.writeHead(404).end();
  try {
    const { apiVersion, request } = await json(incoming);
    const response = { ...decide(request.object), uid: request.uid };
    outgoing.writeHead(200, { "Content-Type": "application/json" }).end(JSON.stringify({ apiVersion, kind: "AdmissionReview", response }));
  } catch (error) {
    console.error(error);
    outgoing.writeHead(500).end();
  }
}).listen(WHDEV_PORT, "127.0.0.1");
