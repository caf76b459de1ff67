package check

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/calls/records"
)

// Save writes the failure's input for "whdev replay". It has no verdict, so
// that it passes once the fault is fixed.
func (f Failure) Save(dir string) (path string, err error) {
	c := f.Call
	input := records.Call{Request: c.Request, Summary: records.Summary{
		Event: c.Event, ID: c.ID, Version: c.Version, Time: c.Time, Hook: c.Hook, Review: c.Review,
		Operation: c.Operation, Kind: c.Kind, Findings: c.Findings, Redacted: c.Redacted,
	}}
	// The same failure gets the same name, so that a second check replaces its file.
	hash := sha256.Sum256([]byte(c.Path + c.Object() + f.Variant))
	path = filepath.Join(dir, fmt.Sprintf("%s-%.3x.json", f.Code, hash))

	err = private.MkdirAll(dir)
	if err == nil {
		err = private.WriteFile(path, records.Indent(input.Line()))
	}
	if err != nil {
		return "", fmt.Errorf("saving the input that fails: %w; name another directory with --save", err)
	}
	return path, nil
}
