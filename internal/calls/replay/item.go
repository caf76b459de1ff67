package replay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// RedactedNote goes with every use of a redacted call.
const RedactedNote = "this call was redacted: the webhook gets placeholders, not the Secret's values; " +
	"record with --show-secrets for the real ones"

// Item is something to replay.
type Item struct {
	// Name is the call's id, or the file.
	Name    string
	Request Request
	// Recorded is the call that it repeats, if there is one.
	Recorded *records.Call
	// Fixture is the saved call as its file has it, if that is where the item is from.
	Fixture json.RawMessage
	// StoredUID is that of a plain object which was read from a cluster.
	StoredUID string
	Redacted  bool
	// wasBeforeEdit is the recorded verdict of a request that the user has changed since.
	wasBeforeEdit analyze.Verdict
}

// FromCall repeats a recorded call.
func FromCall(name string, call *records.Call) Item {
	item := Item{Name: name, Request: Request{Hook: call.Hook, Review: call.Review, Body: call.Request}}
	item.Request.Hook.Tapped = false // a replay goes to the local webhook, even if the installed one answered then
	if call.Redacted && bytes.Contains(call.Request, []byte(redact.Marker)) {
		item.Redacted = true
		item.Request.Body = redact.StandIns(call.Request)
	}
	if call.Verdict != "" { // a file may have a request and no recorded answer
		item.Recorded = call
	}
	return item
}

// Text is the request as the user edits it.
func (i Item) Text() string { return jsondoc.YAML(jsondoc.Parse(i.Request.Body)) }

// Edited returns the item with the request that the user wrote.
func (i Item) Edited(text []byte) (Item, error) {
	documents, err := manifests.Documents(text)
	if err != nil {
		return i, fmt.Errorf("the edited request: %w", err)
	}
	if len(documents) != 1 || documents[0][0] != '{' {
		return i, errors.New("the edited request: it must be one YAML mapping")
	}

	i.Request.Body = redact.StandIns(documents[0])
	if _, err := webhook.ParseReview(i.Request.Envelope()); err != nil {
		return i, fmt.Errorf("the edited request: %w", err)
	}
	return i, nil
}

// DetachedFrom drops the recording of an edited item, if its request is no longer the one that was recorded.
func (i Item) DetachedFrom(original Item) Item {
	if i.Recorded != nil && i.Text() != original.Text() {
		i.wasBeforeEdit = i.Recorded.Verdict
		i.Recorded = nil
	}
	return i
}
