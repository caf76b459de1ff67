package inspector

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/gorilla/mux"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/intervene"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

func (s *Server) routes(api *mux.Router) {
	const call = "/runs/{run}/calls/{id:[0-9]+}"
	api.HandleFunc("/state", answer(s.state)).Methods(http.MethodGet)
	api.HandleFunc("/runs/{run}/calls", s.stream).Methods(http.MethodGet)
	api.HandleFunc(call, answer(s.detail)).Methods(http.MethodGet)
	api.HandleFunc(call+"/export/{format}", answer(s.export)).Methods(http.MethodGet)
	api.HandleFunc(call+"/replay", answer(s.replay)).Methods(http.MethodPost)
	if s.options.Live != nil {
		api.HandleFunc("/rule", answer(s.setRule)).Methods(http.MethodPost)
		api.HandleFunc("/held/{id:[0-9]+}", answer(s.release)).Methods(http.MethodPost)
	}
}

func answer[T any](handle func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, wire.MaxBody)
		result, err := handle(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(records.Line(result)) // the page has gone if this fails
	}
}

func body[T any](r *http.Request) (sent T, err error) {
	if err := json.NewDecoder(r.Body).Decode(&sent); err != nil {
		return sent, fmt.Errorf("reading what the page sent: %w", err)
	}
	return sent, nil
}

type ruleView struct {
	Fault string `json:"fault"`
	Hold  bool   `json:"hold"`
	Match string `json:"match"`
}

type heldView struct {
	ID       int    `json:"id"`
	Deadline int64  `json:"deadline"`
	Detail   detail `json:"detail"`
}

type runView struct {
	records.Run
	Alive bool `json:"alive"`
}

type stateView struct {
	Run    string     `json:"run"`
	Runs   []runView  `json:"runs"`
	Status *Status    `json:"status,omitempty"`
	Rule   ruleView   `json:"rule"`
	Held   []heldView `json:"held"`
}

func (s *Server) state(*http.Request) (stateView, error) {
	view := stateView{Run: s.options.Run, Runs: []runView{}, Held: []heldView{}}
	runs, err := records.Runs(s.options.Dir)
	for _, run := range runs {
		view.Runs = append(view.Runs, runView{run, s.options.Dir.Liveness(run.ID) == state.Alive})
	}
	if live := s.options.Live; live != nil {
		rule := live.Controls.Rule()
		view.Status, view.Rule = new(live.Status()), ruleView{rule.Fault.String(), rule.Hold, rule.Match}
		view.Status.Build = live.Redactor.Text(view.Status.Build)
		for _, held := range live.Controls.Waiting() {
			view.Held = append(view.Held, heldView{held.ID, held.Deadline.UnixMilli(), detailOf(held.Call)})
		}
	}
	return view, err
}

// row is a call in the list.
type row struct {
	*records.Summary
	Object string `json:"object"`
}

// stream sends a run's calls and their updates, one a line, until the run ends.
func (s *Server) stream(w http.ResponseWriter, r *http.Request) {
	run := mux.Vars(r)["run"]
	if s.options.Dir.Liveness(run) == state.Unknown {
		http.Error(w, "no such run is recorded", http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := bufio.NewWriterSize(w, 64<<10)
	err := records.NewReader(s.options.Dir, run).Follow(r.Context(),
		func(e records.Entry) error {
			e.Body, e.Output = "", nil
			_, err := out.Write(records.Line(row{e.Summary, e.Object()}))
			return err
		},
		func(u *records.Update) { _, _ = out.Write(records.Line(u)) }, // the flush reports it
		func() error { return errors.Join(out.Flush(), http.NewResponseController(w).Flush()) })
	if err != nil {
		_, _ = w.Write(records.Line(map[string]string{"event": "error", "message": err.Error()})) // the page may have gone
	}
}

// detail is a call with its large parts as text.
type detail struct {
	row
	Diff     []jsondoc.Line `json:"diff"`
	Request  string         `json:"request"`
	Response string         `json:"response"`
	Patch    string         `json:"patch"`
}

func detailOf(call *records.Call) detail {
	d := detail{row: row{&call.Summary, call.Object()}, Diff: call.Diff(), Request: jsondoc.YAML(jsondoc.Parse(call.Request)), Patch: "[]"}
	response := call.ReadableResponse()
	if !jsondoc.IsZero(response) {
		d.Response = jsondoc.YAML(response)
	}
	if patch := jsondoc.Get[jsondoc.List](response, "patch"); patch != nil {
		d.Patch = strings.TrimSpace(string(records.Indent(records.Line(patch))))
	}
	return d
}

func (s *Server) find(r *http.Request) (records.Run, *records.Call, error) {
	return records.Resolve(s.options.Dir, mux.Vars(r)["run"], mux.Vars(r)["id"])
}

func (s *Server) detail(r *http.Request) (detail, error) {
	_, call, err := s.find(r)
	if err != nil {
		return detail{}, err
	}
	return detailOf(call), nil
}

func (s *Server) target(run records.Run) (*proxy.Target, error) {
	if s.options.Target != nil {
		return s.options.Target, nil
	}
	return proxy.ParseTarget(run.To, nil)
}

func (s *Server) export(r *http.Request) (string, error) {
	run, call, err := s.find(r)
	if err != nil {
		return "", err
	}
	target, err := s.target(run)
	if err != nil {
		return "", err
	}
	text, err := replay.Export(r.Context(), call, mux.Vars(r)["format"], target)
	return string(text), err
}

func (s *Server) replay(r *http.Request) (detail, error) {
	run, call, findErr := s.find(r)
	sent, bodyErr := body[struct{ Request string }](r)
	if err := cmp.Or(findErr, bodyErr); err != nil {
		return detail{}, err
	}
	item := replay.FromCall(fmt.Sprint("call ", call.ID), call)
	target, err := s.target(run)
	if sent.Request != "" && err == nil {
		item, err = item.Edited([]byte(sent.Request))
	}
	if err != nil {
		return detail{}, err
	}
	player := replay.Player{Target: target, Redactor: redact.New()}
	if live := s.options.Live; live != nil {
		player.Redactor, player.Consult = live.Redactor, live.Consult
	}
	return detailOf(player.Play(r.Context(), item)), nil
}

func (s *Server) setRule(r *http.Request) (ruleView, error) {
	sent, err := body[ruleView](r)
	if err != nil {
		return sent, err
	}
	fault, err := intervene.ParseFault(sent.Fault)
	if err == nil {
		s.options.Live.Controls.Set(intervene.Rule{Fault: fault, Hold: sent.Hold, Match: sent.Match})
	}
	return sent, err
}

func (s *Server) release(r *http.Request) (bool, error) {
	edit, err := body[*intervene.Edit](r)
	if err != nil {
		return false, err
	}
	id, _ := strconv.Atoi(mux.Vars(r)["id"]) // one out of range is held by nobody
	return true, s.options.Live.Controls.Release(id, edit)
}
