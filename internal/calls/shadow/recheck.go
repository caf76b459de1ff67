package shadow

import (
	"slices"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// maxRechecks is how many calls are compared again after a reload.
const maxRechecks = 5

// remember keeps the latest calls that differ, one for each webhook and object. Its caller holds mu.
func (c *Comparer) remember(j *job, result records.ShadowResult) {
	if result == records.ShadowNotCompared {
		return
	}
	c.differing = slices.DeleteFunc(c.differing, j.supersedes)
	if result == records.ShadowDiffers {
		c.differing = append(c.differing, j)
		c.differing = slices.Delete(c.differing, 0, max(0, len(c.differing)-maxRechecks))
	}
}

func (j *job) supersedes(earlier *job) bool {
	ours := j.call
	theirs := earlier.call
	isSameWebhook := ours.Type == theirs.Type && ours.Hook.Name == theirs.Hook.Name
	return isSameWebhook && ours.Operation == theirs.Operation && ours.Object() == theirs.Object()
}

// Recheck sends the latest calls that differ again, and says whether they still do.
// Their records and the tally stay as they are.
func (c *Comparer) Recheck() {
	c.rechecking.Lock()
	defer c.rechecking.Unlock()
	c.mu.Lock()
	jobs := slices.SortedFunc(slices.Values(c.differing), func(a, b *job) int { return a.call.ID - b.call.ID })
	c.mu.Unlock()

	for _, j := range jobs {
		result := c.judge(j)
		if c.life.Err() != nil || result.Shadow.Result == records.ShadowNotCompared {
			return
		}
		isSame := result.Shadow.Result == records.ShadowSame
		if isSame {
			c.Say("call %d: no longer differs", j.call.ID)
		} else {
			c.Say("call %d: still differs: %s", j.call.ID, result.Findings[0].Message)
		}
		// One that still kills the process would fail other copies after every save.
		if isSame || findings.Has(result.Shadow.Findings, findings.ProcessDied) {
			c.forget(j)
		}
	}
}

func (c *Comparer) forget(j *job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.differing = slices.DeleteFunc(c.differing, func(other *job) bool { return other == j })
}
