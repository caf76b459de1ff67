package container

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	someMounts = `volumeMounts: [{name: a, mountPath: /etc/app/}, {name: data, mountPath: /data},
  {name: a, mountPath: /conf/one.yaml, subPath: app.yaml}, {name: tmp, mountPath: /tmp}]`
	someVolumes = `volumes: [{name: a, configMap: {name: settings}}, {name: tmp, emptyDir: {}},
  {name: data, hostPath: {path: /}}]`
)

func TestThePodsArguments(t *testing.T) {
	for _, test := range []struct{ container, want string }{
		{"command: [/manager, --a], args: [--b, c]", "--a --b c"},
		{"args: [serve, --b]", "serve --b"},
		{"args: [/nginx-ingress-controller, --b]", "--b"},
		{"args: [/etc/app/app.yaml]", "/private/etc/app/app.yaml"},
		{"command: [tini, --, python3, -u, -m, app], args: [--b]", "--b"},
		{"command: [java, -Xmx1g, -jar, app.jar, --b]", "--b"},
		{`command: [sh, -ec, "exec app --b"]`, ""},
		{"args: [--leader-elect, run, --enable-leader-election=true]", "run"},
		{"args: [--leader-elect, 'true', -v]", "-v"},
		{"args: ['--a=localhost:8443', '--b=https://+:8443', '--c=localhost:80', --host=0.0.0.0]",
			"--a=127.0.0.1:9443 --b=https://127.0.0.1:9443 --c=localhost:80 --host=127.0.0.1"},
		{"args: [--leader-elect=false, --enable-client-verification=true]", "--leader-elect=false"},
		{"args: [--db, /data/db, --cache=/tmp/c, -v]", "--cache=/tmp/c -v"},
		{"args: [--secure-port=8443, --size=8443, --port, '8443']", "--secure-port=9443 --size=8443 --port 9443"},
		{"args: ['--a=:8443', '--b=0.0.0.0:8081', '--c=:80', '--d=0']",
			"--a=127.0.0.1:9443 --b=127.0.0.1:8081 --c=127.0.0.1:0 --d=0"},
	} {
		got, _ := newTrial(t, test.container+", "+someMounts, someVolumes).args()
		expect(t, got, test.want)
	}
}

func TestPathsInAValue(t *testing.T) {
	for value, want := range map[string]string{ //nolint:gosec // these are paths
		"/etc/app":                          "/private/etc/app",
		"/etc/app/a:/etc/apple:/etc/app/b":  "/private/etc/app/a:/etc/apple:/private/etc/app/b",
		"file:///etc/app/a,file:/etc/app/b": "file:///private/etc/app/a,file:/private/etc/app/b",
		"db://h/x?ca=/etc/app/ca&a=b":       "db://h/x?ca=/private/etc/app/ca&a=b",
		"https://h/etc/app http://conf/a":   "https://h/etc/app http://conf/a",
		"/conf /conf/one.yaml /conf/two":    "/private/conf /private/conf/one.yaml /conf/two",
		"/etc /etc/app/../passwd":           "/etc /etc/app/../passwd",
	} {
		tr := newTrial(t, fmt.Sprintf("env: [{name: A, value: %q}], %s", value, someMounts), someVolumes)
		expect(t, tr.env(), "A="+want)
	}
}

func TestLeaderElectionStaysWhereItKeepsTheControllersIdle(t *testing.T) {
	tr := newTrial(t, "args: [--leader-elect]", "")
	tr.local.HasRealToken = true
	got, _ := tr.args()
	expect(t, got, "")
	tr.local.IsDryRun = true
	got, _ = tr.args()
	expect(t, got, "--leader-elect")
}

func TestTheUsersArgumentsReplaceThePods(t *testing.T) {
	tr := newTrial(t, `args: [--level, info, --password=$(P), --kubeconfig=/x], `+someMounts+`,
  env: [{name: P, valueFrom: {secretKeyRef: {name: db, key: password}}}]`, someVolumes)
	tr.local.Args = []string{"-level=debug", "--kubeconfig=$(KUBECONFIG)", "--config", "/etc/app/a"}
	const users = "-level=debug --kubeconfig=/k --config /private/etc/app/a"
	values, shown := tr.args()
	expect(t, values, "--password=pw "+users)
	expect(t, shown, "--password=$(P) "+users)

	tr.local.TakesPodArgs = false
	values, _ = tr.args()
	expect(t, values, users)
	if !strings.Contains(tr.leftOut(), "the pod's arguments: the command has its own") {
		t.Errorf("got %s", tr.leftOut())
	}
}

func TestWhichCommandsHaveArguments(t *testing.T) {
	for command, want := range map[string]string{
		"./bin/manager":            "[] true",
		"./bin/manager -v":         "[-v] true",
		"env A=b python app.py":    "[] true",
		"node -r dotenv app.js -v": "[-v] true",
		"make run":                 "[run] false",
		"cargo run --":             "[] true",
		"bash -c app":              "[] false",
	} {
		expect(t, fmt.Sprint(ArgumentsIn(strings.Fields(command))), want)
	}
}

func TestThePodsPortIsTheLocalOneWhereThatWorks(t *testing.T) {
	spec := newTrial(t, "args: [--port=8443]", "").spec
	expect(t, fmt.Sprint(spec.LocalPort(true), spec.LocalPort(false)), "8443 0")
	spec.Workload.TargetPort = intstr.FromInt32(443)
	expect(t, fmt.Sprint(spec.LocalPort(true)), "0")
}

func TestForwardedServicesInAValue(t *testing.T) {
	for variable, want := range map[string]string{ //nolint:gosec // the passwords are made up
		"A=db:5432":                          "127.0.0.1:15432",
		"A=db://db:5432@db.shop.svc:5432/db": "db://db:5432@127.0.0.1:15432/db",
		"A=user:pw@db/db":                    "user:pw@127.0.0.1:15432/db",
		"DB_HOST=db":                         "127.0.0.1",
		"DB_NAME=db":                         "db",
		"METRICS_PORT=5432":                  "5432",
		"A=db:6000":                          "db:6000",
		"A=http://api.x.svc.cluster.local/a": "http://127.0.0.1:40080/a",
		"A=http://api/a":                     "http://api/a",
		"A=https://api.x.svc/a":              "https://api.x.svc:40443/a",
	} {
		name, value, _ := strings.Cut(variable, "=")
		tr := newTrial(t, fmt.Sprintf("env: [{name: %s, value: %q}]", name, value), "")
		tr.local.ResolvesServices = true
		tr.local.Forwards = []Forward{
			{Namespace: "shop", Name: "db", Port: 5432, LocalPort: 15432},
			{Namespace: "x", Name: "api", Port: 80, LocalPort: 40080},
			{Namespace: "x", Name: "api", Port: 443, LocalPort: 40443},
		}
		expect(t, tr.env()+strings.Join(tr.translate().Unreached, " "), name+"="+want)
	}
}

func TestAServiceThatIsNotForwardedIsNoted(t *testing.T) {
	tr := newTrial(t, `args: ["--a=http://opa.policy.svc/v1", --names=hooks.shop.svc, "--b=r.c.svc:6379"]`, "")
	expect(t, fmt.Sprint(tr.translate().Unreached), "[svc/policy/opa:80 svc/c/r:6379]")
}

func TestAPortGoesWithItsHost(t *testing.T) {
	tr := newTrial(t, `args: [--db-host=db, --db-port=5432, --own-port=5432],
  env: [{name: PGHOST, value: db.shop.svc}, {name: PGPORT, value: "5432"}]`, "")
	tr.local.Forwards = []Forward{{Namespace: "shop", Name: "db", Port: 5432, LocalPort: 15432}}
	args, _ := tr.args()
	expect(t, tr.env()+" "+args, "PGHOST=127.0.0.1 PGPORT=15432 --db-host=127.0.0.1 --db-port=15432 --own-port=5432")
}

func TestASubcommandAfterAReplacedSwitchStays(t *testing.T) {
	tr := newTrial(t, "args: [--debug, serve]", "")
	tr.local.Args = []string{"--debug=false"}
	args, _ := tr.args()
	expect(t, args, "serve --debug=false")
}
