//go:build bench

package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

const driveVariable = "WHDEV_BENCH_DRIVE"

// endpoint is a webhook as the API server sees it.
type endpoint struct {
	URL, Address string
	CA           []byte
	// InNode says that only the node's network reaches it.
	InNode bool
}

// drive is a series of calls, made as the API server makes them: HTTP/1.1, with 25 idle connections.
type drive struct {
	endpoint
	Calls, Callers int
	// Size is about that of each object, which is never the same twice.
	Size int
	// Random fills it with bytes that do not compress.
	Random bool
	// Fresh makes a new connection for each call.
	Fresh bool
	// Beside is the size of calls that another caller makes meanwhile.
	Beside int
	Seed   uint64
}

type result struct {
	Milliseconds []float64
	PerSecond    float64
}

// pod is a seeded pod of about that size. Its names, values and ids all vary.
func pod(random *rand.Rand, size int) jsondoc.Object {
	words := strings.Fields("api cache client cluster database endpoint feature host level limit log metrics mode port proxy queue region retry server service timeout token url worker")
	word := func() string { return words[random.IntN(len(words))] }
	var containers jsondoc.List
	for len(containers) == 0 || len(containers)*1330 < size {
		var env jsondoc.List
		for range 12 {
			env = append(env, jsondoc.Object{"name": strings.ToUpper(word() + "_" + word()), "value": fmt.Sprintf("%s.%s.svc:%d", word(), word(), 8000+random.IntN(100))})
		}
		containers = append(containers, jsondoc.Object{
			"name": fmt.Sprint(word(), len(containers)), "image": fmt.Sprintf("example.com/%s/%s:%x", word(), word(), random.Uint64()), "env": env,
			"imagePullPolicy": "IfNotPresent", "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
			"ports":           jsondoc.List{jsondoc.Object{"name": word(), "containerPort": 8000 + random.IntN(1000), "protocol": "TCP"}},
			"resources":       jsondoc.Object{"limits": jsondoc.Object{"memory": fmt.Sprint(64*(1+random.IntN(8)), "Mi")}, "requests": jsondoc.Object{"cpu": fmt.Sprint(10*(1+random.IntN(20)), "m")}},
			"securityContext": jsondoc.Object{"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": jsondoc.Object{"drop": jsondoc.List{"ALL"}}},
			"readinessProbe":  jsondoc.Object{"httpGet": jsondoc.Object{"path": "/" + word(), "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3},
		})
	}
	return jsondoc.Object{
		"apiVersion": "v1", "kind": "Pod", "spec": jsondoc.Object{"containers": containers, "schedulerName": "none"},
		"metadata": jsondoc.Object{"name": fmt.Sprintf("%s-%x", word(), random.Uint32()), "labels": jsondoc.Object{"app": word()}},
	}
}

func (d drive) review(random *rand.Rand, size int) []byte {
	object := pod(random, size)
	if d.Random {
		noise := make([]byte, size*3/4)
		for i := range noise {
			noise[i] = byte(random.Uint32())
		}
		object = pod(random, 0)
		jsondoc.Get[jsondoc.Object](object, "metadata")["annotations"] = jsondoc.Object{"blob": noise}
	}
	// The fields are in the API server's order.
	return fmt.Appendf(nil, `{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{"uid":"%032x","kind":{"group":"","version":"v1","kind":"Pod"},`+
		`"resource":{"group":"","version":"v1","resource":"pods"},"name":%q,"namespace":"default","operation":"CREATE","userInfo":{"username":"admin","groups":["system:authenticated"]},`+
		`"object":%s,"oldObject":null,"dryRun":false,"options":{"kind":"CreateOptions","apiVersion":"meta.k8s.io/v1"}}}`,
		random.Uint64(), jsondoc.Get[string](object, "metadata", "name"), jsondoc.Encode(object))
}

func (d drive) run() (r result) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(d.CA)
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, MaxIdleConnsPerHost: 25, DisableKeepAlives: d.Fresh,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", d.Address)
		},
	}}
	call := func(body []byte) {
		response, err := client.Post(d.URL+"?timeout=10s", "application/json", bytes.NewReader(body)) //nolint:noctx // the client has a timeout
		if err != nil {
			panic(err)
		}
		if answer, _ := io.ReadAll(response.Body); response.Body.Close() != nil || !bytes.Contains(answer, []byte(`"allowed":true`)) {
			panic(string(answer))
		}
	}
	random, bodies := rand.New(rand.NewPCG(d.Seed, 1)), make([][]byte, min(d.Calls, 2000)+1)
	for i := range bodies {
		bodies[i] = d.review(random, d.Size)
	}
	var all sync.WaitGroup
	for range d.Callers {
		all.Go(func() { call(bodies[len(bodies)-1]) }) // which warms the connections
	}
	all.Wait()
	if d.Beside > 0 {
		large := make([][]byte, 40)
		for i := range large {
			large[i] = d.review(random, d.Beside)
		}
		var sent atomic.Int64
		call(large[0])
		defer h.Load(1, 0, func() error { call(large[sent.Add(1)%40]); return nil })()
	}
	var next atomic.Int64
	r.Milliseconds = make([]float64, d.Calls)
	start := time.Now()
	for range d.Callers {
		all.Go(func() {
			for i := int(next.Add(1) - 1); i < d.Calls; i = int(next.Add(1) - 1) {
				r.Milliseconds[i] = milliseconds(func() { call(bodies[i%len(bodies)]) })
			}
		})
	}
	all.Wait()
	r.PerSecond = float64(d.Calls) / time.Since(start).Seconds()
	return r
}

// at runs the drive in a process of its own, where the API server is.
func (d drive) at(u *h.User, to endpoint) (r result) {
	d.endpoint, d.Seed = to, rand.Uint64()
	self, err := os.Executable()
	u.Must(err)
	command := u.Command(u.Context(), self)
	if to.InNode {
		command = u.Command(u.Context(), filepath.Join(h.Root(), "hack", "cluster"), "node", self)
	}
	command.Env, command.Stderr = append(command.Env, driveVariable+"="+string(jsondoc.Encode(d))), os.Stderr
	output, err := command.Output()
	u.Must(err)
	u.Must(json.Unmarshal(output, &r))
	return r
}
