package intervene

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// maxHeld is how many answers wait at once. Further ones pass.
const maxHeld = 16

// Rule says what to do to which admission calls. Conversions are left alone,
// since one that fails also fails everyone's lists and watches.
type Rule struct {
	Fault Fault
	Hold  bool
	// Match limits the rule to calls whose webhook, operation or object has
	// each of its words.
	Match string
}

// Controls hold the rule in force, and the answers that wait.
type Controls struct {
	redactor *redact.Redactor
	rule     atomic.Pointer[Rule]
	closed   chan struct{}
	closing  sync.Once

	mu     sync.Mutex
	held   map[int]*Held
	lastID int
}

// Held is an answer that waits for the user.
type Held struct {
	ID       int           `json:"id"`
	Deadline time.Time     `json:"deadline"`
	Call     *records.Call `json:"call"`
	edited   chan *Edit
}

// Edit is an answer as the user writes it.
type Edit struct {
	Allowed bool            `json:"allowed"`
	Message string          `json:"message"`
	Patch   json.RawMessage `json:"patch"`
}

func (e *Edit) response() admissionv1.AdmissionResponse {
	response := admissionv1.AdmissionResponse{Allowed: e.Allowed}
	if !e.Allowed {
		response.Result = &metav1.Status{Code: http.StatusForbidden, Message: e.Message}
	} else if !jsondoc.IsZero(jsondoc.Parse(e.Patch)) {
		response.Patch = e.Patch
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return response
}

// New returns controls that change nothing.
func New(redactor *redact.Redactor) *Controls {
	c := &Controls{redactor: redactor, held: map[int]*Held{}, closed: make(chan struct{})}
	c.Set(Rule{})
	return c
}

// Close cuts every delay short, and sends the held answers as they are.
func (c *Controls) Close() { c.closing.Do(func() { close(c.closed) }) }

// Set replaces the rule.
func (c *Controls) Set(rule Rule) { c.rule.Store(&rule) }

// Rule is the one in force.
func (c *Controls) Rule() Rule { return *c.rule.Load() }

// Intervene is the proxy's stage of that name.
func (c *Controls) Intervene(ex *proxy.Exchange, deadline time.Time, forward func()) {
	rule := c.rule.Load()
	if !rule.appliesTo(ex) {
		forward()
		return
	}
	rule.Fault.apply(ex, deadline, forward, c.closed)
	if rule.Hold {
		c.hold(ex, deadline)
	}
}

func (r *Rule) appliesTo(ex *proxy.Exchange) bool {
	doesNothing := r.Fault.kind == noFault && !r.Hold
	if doesNothing || ex.Hook.Type == proxy.Conversion {
		return false
	}
	review, err := webhook.ParseReview(ex.Request.Body)
	if err != nil {
		return false
	}

	parts := []string{ex.Hook.Name, review.Operation, review.ObjectKind.Kind, review.Namespace + "/" + review.Name}
	text := strings.ToLower(strings.Join(parts, " "))
	for word := range strings.FieldsSeq(strings.ToLower(r.Match)) {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

// hold waits for the user's edit. At the deadline the webhook's own answer goes.
func (c *Controls) hold(ex *proxy.Exchange, deadline time.Time) {
	start := time.Now()
	held := &Held{Deadline: deadline, edited: make(chan *Edit, 1)}
	describe := func() { held.Call = records.New("", ex, analyze.NewAnalyzer().Analyze(ex), c.redactor) }
	if panics.Catch(describe) != nil {
		return // the pipeline meets the same fault, and reports it
	}
	if !c.add(held) {
		return
	}

	edit := c.awaitEdit(held)
	ex.Held += time.Since(start)
	if edit != nil {
		ex.Response = answer(ex, edit.response())
		ex.Failure = nil
		ex.Altered = "the answer was edited in the inspector"
	}
}

// add gives an answer its ID and lists it, unless too many wait.
func (c *Controls) add(held *Held) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	held.ID = c.lastID
	if len(c.held) >= maxHeld {
		return false
	}
	c.held[held.ID] = held
	return true
}

// awaitEdit returns nil if the answer is to go as it is.
func (c *Controls) awaitEdit(held *Held) *Edit {
	select {
	case edit := <-held.edited:
		return edit
	case <-time.After(time.Until(held.Deadline)):
	case <-c.closed:
	}
	if c.take(held.ID) == nil { // the user was just in time
		return <-held.edited
	}
	return nil
}

func (c *Controls) take(id int) *Held {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.held, id)
	return c.held[id]
}

// Waiting lists the held answers, oldest first.
func (c *Controls) Waiting() []*Held {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.held), func(a, b *Held) int { return cmp.Compare(a.ID, b.ID) })
}

// Release sends a held answer, as it is if edit is nil.
func (c *Controls) Release(id int, edit *Edit) error {
	if edit != nil && edit.Allowed && bytes.Contains(edit.Patch, []byte(redact.Marker)) {
		return errors.New("the patch has placeholders for Secret values, which must not be stored; replace them, " +
			"or release the answer unchanged")
	}
	held := c.take(id)
	if held == nil {
		return errors.New("the call's deadline has passed, and the webhook's own answer went; " +
			"raise the timeout with --timeout")
	}
	held.edited <- edit
	return nil
}
