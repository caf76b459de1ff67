package intervene

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const typeMeta = `"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"`

// call sends a call with 10 s to go, which the webhook allows. It returns the verdict, and how long that took.
func call(c *Controls, hookType proxy.HookType) string {
	ex := &proxy.Exchange{Hook: proxy.Hook{Type: hookType, Name: "a.example.com"}}
	ex.Request.Body = []byte(`{` + typeMeta + `,"request":{"uid":"1","operation":"CREATE",` +
		`"kind":{"kind":"Thing"},"namespace":"shop","name":"web","object":{}}}`)

	start := time.Now()
	c.Intervene(ex, start.Add(10*time.Second), func() {
		ex.Response = wire.Response{
			Status: 200, Body: []byte(`{` + typeMeta + `,"response":{"uid":"1","allowed":true}}`),
		}
	})
	ex.Hook.Type = proxy.Mutating
	return fmt.Sprint(analyze.NewAnalyzer().Analyze(ex).Verdict, " ", time.Since(start))
}

// startCall returns once the call waits or has ended.
func startCall(c *Controls) <-chan string {
	result := make(chan string, 1)
	go func() { result <- call(c, proxy.Mutating) }()
	synctest.Wait()
	return result
}

func controlsWith(t *testing.T, fault string, rule Rule) *Controls {
	t.Helper()
	var err error
	rule.Fault, err = ParseFault(fault)
	if err != nil || rule.Fault.String() != fault {
		t.Fatalf("%q reads as %q, %v", fault, rule.Fault, err)
	}
	c := New(nil)
	c.Set(rule)
	return c
}

func TestFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, test := range []struct{ fault, match, want string }{
			{"", "", "allowed 0s"},
			{"drop", "", "failed 0s"},
			{"500", "", "failed 0s"},
			{"deny", "", "denied 0s"},
			{"delay", "", "failed 10s"},
			{"delay=2s", "", "allowed 2s"},
			{"delay=20s", "", "failed 10s"},
			{"deny", "create THING shop/ example", "denied 0s"},
			{"deny", "create pod", "allowed 0s"},
		} {
			if got := call(controlsWith(t, test.fault, Rule{Match: test.match}), proxy.Mutating); got != test.want {
				t.Errorf("%+v: got %s", test, got)
			}
		}
		if got := call(controlsWith(t, "drop", Rule{Hold: true}), proxy.Conversion); got != "allowed 0s" {
			t.Errorf("a conversion: got %s", got)
		}
	})
}

func TestBadFaults(t *testing.T) {
	for _, text := range []string{"404", "2s", "delay=", "delay=0s", "delay=-1s"} {
		if _, err := ParseFault(text); err == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func TestAHeldAnswerIsEdited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, test := range []struct {
			edit *Edit
			want string
		}{
			{nil, "allowed 1s"},
			{&Edit{Message: "no"}, "denied 1s"},
			{&Edit{Allowed: true, Patch: []byte("[]")}, "allowed 1s"},
			{&Edit{Allowed: true, Patch: []byte(`[{"op":"add","path":"/a","value":1}]`)}, "patched 1s"},
		} {
			c := controlsWith(t, "", Rule{Hold: true})
			result := startCall(c)
			time.Sleep(time.Second)
			err := c.Release(c.Waiting()[0].ID, test.edit)
			if got := <-result; err != nil || got != test.want {
				t.Errorf("%+v: got %s, %v", test.edit, got, err)
			}
		}
	})
}

func TestAHeldAnswerGoesAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := controlsWith(t, "", Rule{Hold: true})
		result := startCall(c)
		if c.Release(1, &Edit{Allowed: true, Patch: []byte(redact.Withheld)}) == nil {
			t.Error("a placeholder may be stored")
		}
		if got := <-result; got != "allowed 10s" || c.Release(1, nil) == nil {
			t.Errorf("got %s, and %d wait", got, len(c.Waiting()))
		}
	})
}

func TestOnlySoManyAnswersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := controlsWith(t, "", Rule{Hold: true})
		defer c.Close()
		for range maxHeld {
			startCall(c)
		}
		if got := call(c, proxy.Mutating); got != "allowed 0s" || len(c.Waiting()) != maxHeld {
			t.Errorf("got %s, and %d wait", got, len(c.Waiting()))
		}
	})
}

func TestCloseEndsDelaysAndHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := controlsWith(t, "delay=5s", Rule{Hold: true})
		result := startCall(c)
		c.Close()
		if got := <-result; got != "allowed 0s" {
			t.Errorf("got %s", got)
		}
	})
}
