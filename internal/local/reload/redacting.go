package reload

import (
	"fmt"

	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// Redacting keeps Secrets out of all that a supervisor reports, which quotes the process's output.
func Redacting(to Reporter, redactor *redact.Redactor) Reporter {
	return redacting{to: to, redactor: redactor}
}

type redacting struct {
	to       Reporter
	redactor *redact.Redactor
}

func (r redacting) Say(format string, args ...any) { r.to.Say(format, args...) }

func (r redacting) Warn(format string, args ...any) {
	r.to.Warn("%s", r.redactor.Text(fmt.Sprintf(format, args...)))
}

func (r redacting) Finding(f findings.Finding) {
	f.Cause = r.redactor.Text(f.Cause)
	r.to.Finding(f)
}

func (r redacting) Output(from, line string) {
	r.redactor.Output(line, func(hidden string) { r.to.Output(from, hidden) })
}
