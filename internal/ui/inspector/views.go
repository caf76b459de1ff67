package inspector

import (
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
)

// These are the JSON objects that the page's scripts read.

type stateView struct {
	Run    string     `json:"run"`
	Runs   []runView  `json:"runs"`
	Status *Status    `json:"status,omitempty"`
	Rule   ruleView   `json:"rule"`
	Held   []heldView `json:"held"`
}

type runView struct {
	records.Run
	Alive bool `json:"alive"`
}

type ruleView struct {
	Fault string `json:"fault"`
	Hold  bool   `json:"hold"`
	Match string `json:"match"`
}

type heldView struct {
	ID int `json:"id"`
	// Deadline is in Unix milliseconds.
	Deadline int64      `json:"deadline"`
	Detail   detailView `json:"detail"`
}

// rowView is a call in the list.
type rowView struct {
	*records.Summary
	Object string `json:"object"`
}

func rowOf(summary *records.Summary) rowView {
	return rowView{Summary: summary, Object: summary.Object()}
}

// detailView is a call with its large parts as text.
type detailView struct {
	rowView
	Diff     []jsondoc.Line `json:"diff"`
	Request  string         `json:"request"`
	Response string         `json:"response"`
	Patch    string         `json:"patch"`
}

func detailOf(call *records.Call) detailView {
	detail := detailView{
		rowView: rowOf(&call.Summary),
		Diff:    call.Diff(),
		Request: jsondoc.YAML(jsondoc.Parse(call.Request)),
		Patch:   "[]",
	}
	response := call.ReadableResponse()
	if !jsondoc.IsZero(response) {
		detail.Response = jsondoc.YAML(response)
	}
	if patch := jsondoc.Get[jsondoc.List](response, "patch"); patch != nil {
		detail.Patch = strings.TrimSpace(string(records.Indent(records.Line(patch))))
	}
	return detail
}
