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

// SaveCRDs keeps the CRDs that a run converts, so that its calls can be checked against their schemas.
func (r Run) SaveCRDs(dir state.Dir, crds []webhook.CRD) error {
	return private.WriteFile(filepath.Join(dir.Run(r.ID), crdsFile), Line(crds))
}

// CRDs returns none for a run that has saved none.
func (r Run) CRDs(dir state.Dir) (crds []webhook.CRD) {
	stored, err := os.ReadFile(filepath.Join(dir.Run(r.ID), crdsFile))
	if err != nil || json.Unmarshal(stored, &crds) != nil {
		return nil
	}
	return crds
}
