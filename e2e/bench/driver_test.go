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
	const containerSize = 1330
	var containers jsondoc.List
	for len(containers) == 0 || len(containers)*containerSize < size {
		containers = append(containers, container(random, len(containers)))
	}
	metadata := object{
		"name":   fmt.Sprintf("%s-%x", word(random), random.Uint32()),
		"labels": object{"app": word(random)},
	}
	spec := object{"containers": containers, "schedulerName": "none"}
	return object{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
}

type object = jsondoc.Object

func word(random *rand.Rand) string {
	words := strings.Fields(`api cache client cluster database endpoint feature host level limit log metrics
		mode port proxy queue region retry server service timeout token url worker`)
	return words[random.IntN(len(words))]
}

func container(random *rand.Rand, index int) object {
	var env jsondoc.List
	for range 12 {
		env = append(env, object{
			"name":  strings.ToUpper(word(random) + "_" + word(random)),
			"value": fmt.Sprintf("%s.%s.svc:%d", word(random), word(random), 8000+random.IntN(100)),
		})
	}
	return object{
		"name":                     fmt.Sprint(word(random), index),
		"image":                    fmt.Sprintf("example.com/%s/%s:%x", word(random), word(random), random.Uint64()),
		"env":                      env,
		"imagePullPolicy":          "IfNotPresent",
		"terminationMessagePath":   "/dev/termination-log",
		"terminationMessagePolicy": "File",
		"ports": jsondoc.List{
			object{"name": word(random), "containerPort": 8000 + random.IntN(1000), "protocol": "TCP"},
		},
		"resources": object{
			"limits":   object{"memory": fmt.Sprint(64*(1+random.IntN(8)), "Mi")},
			"requests": object{"cpu": fmt.Sprint(10*(1+random.IntN(20)), "m")},
		},
		"securityContext": object{
			"allowPrivilegeEscalation": false,
			"readOnlyRootFilesystem":   true,
			"capabilities":             object{"drop": jsondoc.List{"ALL"}},
		},
		"readinessProbe": object{
			"httpGet":          object{"path": "/" + word(random), "port": 8080, "scheme": "HTTP"},
			"periodSeconds":    10,
			"timeoutSeconds":   1,
			"failureThreshold": 3,
		},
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
	const form = `{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{"uid":"%032x",` +
		`"kind":{"group":"","version":"v1","kind":"Pod"},"resource":{"group":"","version":"v1","resource":"pods"},` +
		`"name":%q,"namespace":"default","operation":"CREATE",` +
		`"userInfo":{"username":"admin","groups":["system:authenticated"]},"object":%s,"oldObject":null,` +
		`"dryRun":false,"options":{"kind":"CreateOptions","apiVersion":"meta.k8s.io/v1"}}}`
	name := jsondoc.Get[string](object, "metadata", "name")
	return fmt.Appendf(nil, form, random.Uint64(), name, jsondoc.Encode(object))
}

func (d drive) reviews(random *rand.Rand, count, size int) [][]byte {
	bodies := make([][]byte, count)
	for i := range bodies {
		bodies[i] = d.review(random, size)
	}
	return bodies
}

// caller returns a function that makes one call, and panics unless it is allowed.
func (d drive) caller() func(body []byte) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(d.CA)
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: 25,
		DisableKeepAlives:   d.Fresh,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", d.Address)
		},
	}}
	return func(body []byte) {
		//nolint:noctx // the client has a timeout
		response, err := client.Post(d.URL+"?timeout=10s", "application/json", bytes.NewReader(body))
		if err != nil {
			panic(err)
		}
		answer, _ := io.ReadAll(response.Body)
		if response.Body.Close() != nil || !bytes.Contains(answer, []byte(`"allowed":true`)) {
			panic(string(answer))
		}
	}
}

func (d drive) run() (r result) {
	call := d.caller()
	random := rand.New(rand.NewPCG(d.Seed, 1))
	bodies := d.reviews(random, min(d.Calls, 2000)+1, d.Size)
	var all sync.WaitGroup
	for range d.Callers {
		all.Go(func() { call(bodies[len(bodies)-1]) }) // which warms the connections
	}
	all.Wait()

	if d.Beside > 0 {
		large := d.reviews(random, 40, d.Beside)
		call(large[0])
		var beside sync.WaitGroup
		var measured atomic.Bool
		beside.Go(func() {
			for i := 1; !measured.Load(); i++ {
				call(large[i%len(large)])
			}
		})
		defer beside.Wait()
		defer measured.Store(true)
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
	d.endpoint = to
	d.Seed = rand.Uint64()
	self, err := os.Executable()
	u.Must(err)
	command := u.Command(u.Context(), self)
	if to.InNode {
		command = u.Command(u.Context(), filepath.Join(h.Root(), "hack", "cluster"), "node", self)
	}
	command.Env = append(command.Env, driveVariable+"="+string(jsondoc.Encode(d)))
	command.Stderr = os.Stderr
	output, err := command.Output()
	u.Must(err)
	u.Must(json.Unmarshal(output, &r))
	return r
}
