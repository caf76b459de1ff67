// Package intervene changes calls at the user's request: it injects faults,
// and holds answers for editing. Controls.Intervene is the way in.
package intervene

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

// faultKind is as the user writes it.
type faultKind string

const (
	noFault    faultKind = ""
	dropFault  faultKind = "drop"
	errorFault faultKind = "500"
	denyFault  faultKind = "deny"
	delayFault faultKind = "delay"
)

// Fault is a failure to inject. The zero Fault is none.
type Fault struct {
	kind faultKind
	// delay is 0 for one that outlasts the call's timeout.
	delay time.Duration
}

// ParseFault reads drop, 500, deny, delay or delay=DURATION, and "" for none.
func ParseFault(text string) (Fault, error) {
	switch faultKind(text) {
	case noFault, dropFault, errorFault, denyFault, delayFault:
		return Fault{kind: faultKind(text)}, nil
	}

	length, isDelay := strings.CutPrefix(text, "delay=")
	delay, err := time.ParseDuration(length)
	if !isDelay || err != nil || delay <= 0 {
		return Fault{}, fmt.Errorf("--fault %q: write drop, 500, deny, delay (past the timeout) or delay=2s", text)
	}
	return Fault{kind: delayFault, delay: delay}, nil
}

func (f Fault) String() string {
	if f.delay != 0 {
		return "delay=" + f.delay.String()
	}
	return string(f.kind)
}

// apply has the call fail, or forwards it. A delay ends early when the channel is closed.
func (f Fault) apply(ex *proxy.Exchange, deadline time.Time, forward func(), closed <-chan struct{}) {
	switch f.kind {
	case noFault:
		forward()
	case dropFault:
		ex.Failure = &proxy.Failure{Kind: proxy.InjectedFault, Detail: "the call was dropped on purpose (fault: drop)"}
	case errorFault:
		ex.Response = wire.Response{
			Status:      http.StatusInternalServerError,
			ContentType: "text/plain",
			Body:        []byte("whdev: failed on purpose (fault: 500)"),
		}
		ex.Altered = "whdev answered HTTP 500 on purpose (fault: 500)"
	case denyFault:
		status := &metav1.Status{Code: http.StatusForbidden, Message: "whdev: denied on purpose (fault: deny)"}
		ex.Response = answer(ex, admissionv1.AdmissionResponse{Result: status})
		ex.Altered = "whdev denied the request on purpose (fault: deny)"
	case delayFault:
		f.applyDelay(ex, time.Until(deadline), forward, closed)
	}
}

func (f Fault) applyDelay(ex *proxy.Exchange, left time.Duration, forward func(), closed <-chan struct{}) {
	delay := min(cmp.Or(f.delay, left), left)
	select {
	case <-time.After(delay):
	case <-closed:
	}

	if delay == left {
		ex.Held = left
		ex.Failure = &proxy.Failure{
			Kind:   proxy.InjectedFault,
			Detail: "the call was delayed past its timeout on purpose (fault: " + f.String() + ")",
		}
		return
	}
	forward()
	ex.Altered = "whdev delayed the call on purpose (fault: " + f.String() + ")"
}

// answer makes a well-formed reply to an admission call.
func answer(ex *proxy.Exchange, response admissionv1.AdmissionResponse) wire.Response {
	review, err := webhook.ParseReview(ex.Request.Body)
	if err != nil {
		return wire.Failure("reading the request: " + err.Error())
	}

	response.UID = types.UID(review.UID)
	body := jsondoc.Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response})
	return wire.Response{Status: http.StatusOK, ContentType: "application/json", Body: body}
}
