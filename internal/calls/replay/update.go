package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// Update is a fixture with the answer that it has now.
type Update struct {
	Fixture json.RawMessage
	Now     *records.Call
}

// Rewrite replaces a file in one step, with new answers in its fixtures, which are given in the file's order.
// Their requests stay, as does all else in the file.
func Rewrite(file string, updates []Update) error {
	text, err := manifests.ReadFile(file)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	hasCRLF := bytes.Contains(text, []byte("\r\n"))
	rest := bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))

	var rewritten []byte
	for _, u := range updates {
		before, after, found := bytes.Cut(rest, u.Fixture)
		if !found {
			return fmt.Errorf("%s is not updated, since it has changed meanwhile or is not JSON; "+
				"whdev show --export fixture writes one that can be", file)
		}
		fixture, err := u.text()
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		rewritten = append(append(rewritten, before...), fixture...)
		rest = after
	}
	rewritten = append(rewritten, rest...)
	if hasCRLF {
		rewritten = bytes.ReplaceAll(rewritten, []byte("\n"), []byte("\r\n"))
	}
	return private.Replace(file, rewritten)
}

// text is laid out as the old fixture was: on one line, or indented.
func (u Update) text() ([]byte, error) {
	fixture, err := records.ParseCall(u.Fixture)
	if err != nil {
		return nil, err
	}
	ownKeys := jsondoc.FieldsOf(u.Fixture) // such as a comment
	for key := range jsondoc.FieldsOf(fixture.Line()) {
		delete(ownKeys, key)
	}
	response := jsondoc.FieldsOf(u.Now.Response)
	if response == nil {
		return nil, errors.New("the webhook's answer cannot be recorded")
	}
	if uid := jsondoc.FieldsOf(fixture.Request)["uid"]; uid != nil { // a replay has one of its own
		response["uid"] = uid
	}
	fixture.Response = response.Encode()
	fixture.Version = cmp.Or(fixture.Version, records.Version)
	fixture.Verdict = u.Now.Verdict
	fixture.Outcome = u.Now.Outcome
	fixture.Message = u.Now.Message
	fixture.Warnings = u.Now.Warnings
	fixture.Findings = u.Now.Findings
	fixture.Status = u.Now.Status
	fixture.Redacted = fixture.Redacted || u.Now.Redacted
	fixture.Body = ""
	fixture.Output = nil
	fixture.Replay = nil
	fixture.Stored = ""
	if fixture.Verdict == analyze.Patched {
		fixture.Stored = records.NotChecked
	}

	line := withKeys(fixture.Line(), ownKeys)
	if bytes.ContainsRune(u.Fixture, '\n') {
		line = records.Indent(line)
	}
	return bytes.TrimSpace(line), nil
}

// withKeys adds those that an object lacks to its end, and keeps the order of the others.
func withKeys(object []byte, more jsondoc.Fields) []byte {
	for key := range jsondoc.FieldsOf(object) {
		delete(more, key)
	}
	if len(more) == 0 {
		return object
	}
	open := bytes.TrimSuffix(bytes.TrimSpace(object), []byte("}"))
	return slices.Concat(open, []byte(","), bytes.TrimPrefix(more.Encode(), []byte("{")))
}
