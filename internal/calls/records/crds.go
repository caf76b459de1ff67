package records

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/webhook"
)

// crdsFile is apart from runFile, which is read for every run of a list.
const crdsFile = "crds.json"

type storedCRDs struct {
	Version int           `json:"version"`
	CRDs    []webhook.CRD `json:"crds"`
}

// SaveCRDs keeps the CRDs that a run converts, so that its calls can be checked against their schemas.
func (r Run) SaveCRDs(dir state.Dir, crds []webhook.CRD) error {
	return private.WriteFile(filepath.Join(dir.Run(r.ID), crdsFile), Line(storedCRDs{Version: Version, CRDs: crds}))
}

// CRDs returns none for a run that has saved none, or in a later format.
func (r Run) CRDs(dir state.Dir) []webhook.CRD {
	var stored storedCRDs
	text, err := os.ReadFile(filepath.Join(dir.Run(r.ID), crdsFile))
	if err != nil || json.Unmarshal(text, &stored) != nil || checkVersion(stored.Version) != nil {
		return nil
	}
	return stored.CRDs
}
