package inspector

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/gorilla/mux"

	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/records"
)

// maxCasesSize bounds the text of the cases that the page gets at once.
const maxCasesSize = 64 << 20

// casesView is a file for the page to save: one case, or an archive of several.
type casesView struct {
	Name    string `json:"name"`
	Content []byte `json:"content"`
	Cases   int    `json:"cases"`
	// LeftOut counts the calls that give no case, and Reason is that of the first.
	LeftOut int    `json:"leftOut"`
	Reason  string `json:"reason"`
}

// exportCases makes cases of the calls whose ids the page has sent.
func (s *Server) exportCases(r *http.Request) (view casesView, err error) {
	ids, err := decodeBody[[]int](r)
	if err != nil || len(ids) == 0 {
		return view, errors.Join(err, errors.New("no call is named"))
	}
	slices.Sort(ids)
	selections, err := records.Select(s.options.Dir, mux.Vars(r)["run"], fmt.Sprint(ids[0], "-", ids[len(ids)-1]))
	if err != nil {
		return view, err
	}

	made := madeCases{exporter: cases.NewExporter()}
	err = selections[0].Each(func(call *records.Call) error {
		if _, isNamed := slices.BinarySearch(ids, call.ID); !isNamed {
			return nil
		}
		return made.add(call)
	})
	if err != nil {
		return view, err
	}
	return made.view()
}

type madeCases struct {
	exporter *cases.Exporter
	files    []*cases.Exported
	size     int
	leftOut  []error
}

func (m *madeCases) add(call *records.Call) error {
	exported, err := m.exporter.Add(call)
	if err != nil {
		m.leftOut = append(m.leftOut, err)
	}
	if exported != nil {
		m.files = append(m.files, exported)
		m.size += len(exported.Text)
	}
	if m.size > maxCasesSize {
		return errors.New("these cases are too large for the page; save them with whdev show --export case --dir")
	}
	return nil
}

func (m *madeCases) view() (view casesView, err error) {
	view = casesView{Cases: len(m.files), LeftOut: len(m.leftOut)}
	if len(m.leftOut) > 0 {
		view.Reason = m.leftOut[0].Error()
	}
	switch len(m.files) {
	case 0:
		return view, fmt.Errorf("nothing is saved: %s", view.Reason)
	case 1:
		view.Name = m.files[0].Name
		view.Content = m.files[0].Text
		return view, nil
	}
	view.Name = cases.DefaultDir + ".zip"
	view.Content, err = archiveOf(m.files)
	return view, err
}

func archiveOf(files []*cases.Exported) ([]byte, error) {
	var content bytes.Buffer
	archive := zip.NewWriter(&content)
	for _, file := range files {
		name := path.Join(cases.DefaultDir, file.Name)
		entry, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
		if err != nil {
			return nil, err
		}
		if _, err := entry.Write(file.Text); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return content.Bytes(), err
}
