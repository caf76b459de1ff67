package inspector

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/gorilla/mux"

	"github.com/whdev/whdev/internal/calls/intervene"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const streamBufferSize = 64 << 10

func (s *Server) routes(api *mux.Router) {
	const call = "/runs/{run}/calls/{id:[0-9]+}"
	api.HandleFunc("/state", asJSON(s.state)).Methods(http.MethodGet)
	api.HandleFunc("/runs/{run}/calls", s.stream).Methods(http.MethodGet)
	api.HandleFunc("/runs/{run}/cases", asJSON(s.exportCases)).Methods(http.MethodPost)
	api.HandleFunc(call, asJSON(s.detail)).Methods(http.MethodGet)
	api.HandleFunc(call+"/export/{format}", asJSON(s.export)).Methods(http.MethodGet)
	api.HandleFunc(call+"/replay", asJSON(s.replay)).Methods(http.MethodPost)
	if s.options.Live != nil {
		api.HandleFunc("/rule", asJSON(s.setRule)).Methods(http.MethodPost)
		api.HandleFunc("/held/{id:[0-9]+}", asJSON(s.release)).Methods(http.MethodPost)
	}
}

// asJSON answers with a handler's result, or with its error as the text of a 400.
func asJSON[T any](handle func(*http.Request) (T, error)) http.HandlerFunc {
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

func decodeBody[T any](r *http.Request) (sent T, err error) {
	if err := json.NewDecoder(r.Body).Decode(&sent); err != nil {
		return sent, fmt.Errorf("reading what the page sent: %w", err)
	}
	return sent, nil
}

func (s *Server) state(*http.Request) (stateView, error) {
	view := stateView{Run: s.options.Run, Runs: []runView{}, Held: []heldView{}}
	runs, err := records.Runs(s.options.Dir)
	if err != nil {
		return view, err
	}
	for _, run := range runs {
		alive := s.options.Dir.Liveness(run.ID) == state.Alive
		view.Runs = append(view.Runs, runView{Run: run, Alive: alive})
	}
	live := s.options.Live
	if live == nil {
		return view, nil
	}

	status := live.Status()
	status.Build = live.Redactor.Text(status.Build)
	view.Status = &status
	rule := live.Controls.Rule()
	view.Rule = ruleView{Fault: rule.Fault.String(), Hold: rule.Hold, Match: rule.Match}
	for _, held := range live.Controls.Waiting() {
		deadline := held.Deadline.UnixMilli()
		view.Held = append(view.Held, heldView{ID: held.ID, Deadline: deadline, Detail: detailOf(held.Call)})
	}
	return view, nil
}

// stream sends a run's calls and their updates, one a line, until the run ends.
func (s *Server) stream(w http.ResponseWriter, r *http.Request) {
	run := mux.Vars(r)["run"]
	if s.options.Dir.Liveness(run) == state.Unknown {
		http.Error(w, "no such run is recorded", http.StatusNotFound)
		return
	}

	w.Header().Set("Content-Type", "application/x-ndjson")
	out := bufio.NewWriterSize(w, streamBufferSize)
	sendCall := func(entry records.Entry) error {
		// The list shows neither of these.
		entry.Body = ""
		entry.Output = nil
		_, err := out.Write(records.Line(rowOf(entry.Summary)))
		return err
	}
	sendUpdate := func(update *records.Update) { _, _ = out.Write(records.Line(update)) } // flush reports it
	flush := func() error { return errors.Join(out.Flush(), http.NewResponseController(w).Flush()) }

	if err := records.NewReader(s.options.Dir, run).Follow(r.Context(), sendCall, sendUpdate, flush); err != nil {
		failure := map[string]string{"event": "error", "message": err.Error()}
		_, _ = w.Write(records.Line(failure)) // the page may have gone
	}
}

// findCall returns the call that the request's path names, with its run.
func (s *Server) findCall(r *http.Request) (records.Run, *records.Call, error) {
	return records.Resolve(s.options.Dir, mux.Vars(r)["run"], mux.Vars(r)["id"])
}

// findCallAndTarget is findCall, with the server that a replay of it goes to.
func (s *Server) findCallAndTarget(r *http.Request) (*records.Call, *proxy.Target, error) {
	run, call, err := s.findCall(r)
	if err != nil {
		return nil, nil, err
	}
	if s.options.Target != nil {
		return call, s.options.Target, nil
	}
	target, err := proxy.ParseTarget(run.To, nil)
	return call, target, err
}

func (s *Server) detail(r *http.Request) (detailView, error) {
	_, call, err := s.findCall(r)
	if err != nil {
		return detailView{}, err
	}
	return detailOf(call), nil
}

func (s *Server) export(r *http.Request) (string, error) {
	call, target, err := s.findCallAndTarget(r)
	if err != nil {
		return "", err
	}
	text, err := replay.Export(r.Context(), call, mux.Vars(r)["format"], target)
	return string(text), err
}

// replay sends a call again, or the edited request that the page has sent in its place.
func (s *Server) replay(r *http.Request) (detailView, error) {
	call, target, err := s.findCallAndTarget(r)
	if err != nil {
		return detailView{}, err
	}
	sent, err := decodeBody[struct{ Request string }](r)
	if err != nil {
		return detailView{}, err
	}
	item := replay.FromCall(fmt.Sprint("call ", call.ID), call)
	if sent.Request != "" {
		item, err = item.Edited([]byte(sent.Request))
		if err != nil {
			return detailView{}, err
		}
	}

	player := replay.Player{Target: target, Redactor: redact.New()}
	if live := s.options.Live; live != nil {
		player.Redactor = live.Redactor
		player.Consult = live.Consult
	}
	return detailOf(player.Play(r.Context(), item)), nil
}

func (s *Server) setRule(r *http.Request) (ruleView, error) {
	sent, err := decodeBody[ruleView](r)
	if err != nil {
		return sent, err
	}
	fault, err := intervene.ParseFault(sent.Fault)
	if err != nil {
		return sent, err
	}
	s.options.Live.Controls.Set(intervene.Rule{Fault: fault, Hold: sent.Hold, Match: sent.Match})
	return sent, nil
}

// release sends a held answer: as it is if the body is null, and otherwise as edited.
func (s *Server) release(r *http.Request) (bool, error) {
	edit, err := decodeBody[*intervene.Edit](r)
	if err != nil {
		return false, err
	}
	id, _ := strconv.Atoi(mux.Vars(r)["id"]) // one out of range is held by nobody
	return true, s.options.Live.Controls.Release(id, edit)
}
