// Package console is a run's terminal, which does not repeat a remark after a rebuild or a save.
package console

import (
	"fmt"
	"sync"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/ui/term"
)

// Console adds remarks that are shown once to a term.Console.
type Console struct {
	*term.Console
	shown sync.Map
}

func (c *Console) isNew(remark string) bool {
	_, wasShown := c.shown.LoadOrStore(remark, true)
	return !wasShown
}

// WarnOnce is Warn, unless the same text was shown before.
func (c *Console) WarnOnce(format string, args ...any) {
	if c.isNew(fmt.Sprintf(format, args...)) {
		c.Warn(format, args...)
	}
}

// FindingOnce is Finding, unless the same was said of the same subject before.
func (c *Console) FindingOnce(finding findings.Finding) {
	if c.isNew(finding.Subject + finding.Message) {
		c.Finding(finding)
	}
}
