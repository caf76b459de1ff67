package expected

import (
	"regexp"
	"strconv"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/redact"
)

const (
	// nearNow allows for any time zone.
	nearNow = 48 * time.Hour
	// unixDigits is the length of a time in seconds.
	unixDigits = 10
)

var (
	uidOrTime   = regexp.MustCompile(`(` + uidForm + `)|(` + dateForm + `)|\b(` + unixForm + `)\b`)
	placeholder = regexp.MustCompile(regexp.QuoteMeta(redact.Marker) + `[^\]]*\]`)
)

// Masker knows what would differ at the next run of one case.
type Masker struct {
	now      time.Time
	redactor *redact.Redactor
	// given are the UIDs and times that the case itself has.
	given     map[string]bool
	generated *regexp.Regexp
}

// NewMasker takes a nil redactor to show the values of Secrets.
func NewMasker(steps []cases.Step, redactor *redact.Redactor, now time.Time) Masker {
	given := map[string]bool{}
	prefixes := regexp.QuoteMeta(cases.TokenVolumePrefix)
	for _, step := range steps {
		for _, found := range uidOrTime.FindAll(jsondoc.Encode(step.Object), -1) {
			given[string(found)] = true
		}
		if step.Name == "" {
			prefixes += "|" + regexp.QuoteMeta(cases.GeneratedPrefix(step.GenerateName))
		}
	}
	generated := regexp.MustCompile(`(` + prefixes + `)` + cases.GeneratedSuffix + `\b`)
	return Masker{now: now, redactor: redactor, given: given, generated: generated}
}

// Text puts masks in place of the values of Secrets, and of what is known to vary.
func (m Masker) Text(text string) string {
	text = placeholder.ReplaceAllLiteralString(m.redactor.Text(text), anyMask)
	text = m.generated.ReplaceAllString(text, "${1}"+anyMask)
	return uidOrTime.ReplaceAllStringFunc(text, func(found string) string {
		parts := uidOrTime.FindStringSubmatch(found)
		uid, date, unix := parts[1], parts[2], parts[3]
		switch {
		case m.given[found]:
			return found
		case uid != "":
			return uidMask
		case m.followsClock(date), m.isUnixNow(unix):
			return timeMask
		}
		return found
	})
}

// followsClock is true of today's date, and of a time that is not past, as an expiry is. Other dates are
// more likely constants, as the version of an API is.
func (m Masker) followsClock(date string) bool {
	day, err := time.Parse(time.DateOnly, date[:min(len(date), len(time.DateOnly))])
	if err != nil {
		return false
	}
	ahead := day.Sub(m.now)
	hasTimeOfDay := len(date) > len(time.DateOnly)
	if hasTimeOfDay {
		return ahead > -nearNow
	}
	return ahead.Abs() < nearNow
}

func (m Masker) isUnixNow(digits string) bool {
	seconds, err := strconv.ParseInt(digits[:min(len(digits), unixDigits)], 10, 64)
	return err == nil && time.Unix(seconds, 0).Sub(m.now).Abs() < nearNow
}
