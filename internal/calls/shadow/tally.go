package shadow

import (
	"fmt"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
)

// Tally counts a run's shadowed calls. Calls is the sum of the next three.
type Tally struct {
	Calls       int `json:"calls"`
	Same        int `json:"same"`
	Differs     int `json:"differs"`
	NotCompared int `json:"notCompared"`
	// Varying counts those of Same in which a value was left out, because it differs on every call.
	Varying int `json:"varying"`
	// Complete is false if there may have been calls that nobody counted.
	Complete bool `json:"complete"`
}

func (t *Tally) count(result *records.Shadow) {
	switch result.Result {
	case records.ShadowSame:
		t.Same++
		if len(result.Varying) > 0 {
			t.Varying++
		}
	case records.ShadowDiffers:
		t.Differs++
	}
}

func (t Tally) String() string {
	text := "shadow: no call came, so nothing was compared"
	if t.Calls > 0 {
		same := fmt.Sprintf("%d the same", t.Same)
		if t.Varying > 0 {
			same += fmt.Sprintf(" (%d of them but for values that vary)", t.Varying)
		}
		text = fmt.Sprintf("shadow: %s: %s, %d different, %d not compared",
			words.Count(t.Calls, "call"), same, t.Differs, t.NotCompared)
	}
	if !t.Complete {
		text += "; calls that came while the relay was away are not counted"
	}
	return text
}
