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
	edgeOfDay   = regexp.MustCompile(`[T ](00:00:00|23:59:59)`)
	placeholder = regexp.MustCompile(regexp.QuoteMeta(redact.Marker) + `[^\]]*\]`)
)

// Masker knows what would differ at the next run of one case.
type Masker struct {
	now     time.Time
	secrets Secrets
	// given are the UIDs and times that the case itself has.
	given     map[string]bool
	generated *regexp.Regexp
}

// Secrets are those of one case. Another case's must not count, since a value such as "true" would mask too much.
type Secrets struct {
	Redactor *redact.Redactor
	// AreShown has their values written as they are. A mask that stands for one still fits.
	AreShown bool
}

// NewMasker is for a case that has just been played.
func NewMasker(steps []cases.Step, secrets Secrets, now time.Time) Masker {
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
	return Masker{now: now, secrets: secrets, given: given, generated: generated}
}

// Text puts masks in place of the values of Secrets, and of what is known to vary.
func (m Masker) Text(text string) string {
	if !m.secrets.AreShown {
		text = m.hide(text)
	}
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

func (m Masker) hide(text string) string {
	return placeholder.ReplaceAllLiteralString(m.secrets.Redactor.Text(text), secretMask)
}

// followsClock is true of today's date, and of a time that is not past, as an expiry is. Other dates are
// more likely constants, as the version of an API is, and so is the start or end of a later day.
func (m Masker) followsClock(date string) bool {
	day, err := time.Parse(time.DateOnly, date[:min(len(date), len(time.DateOnly))])
	if err != nil {
		return false
	}
	ahead := day.Sub(m.now)
	hasTimeOfDay := len(date) > len(time.DateOnly)
	if hasTimeOfDay && !edgeOfDay.MatchString(date) {
		return ahead > -nearNow
	}
	return ahead.Abs() < nearNow
}

func (m Masker) isUnixNow(digits string) bool {
	seconds, err := strconv.ParseInt(digits[:min(len(digits), unixDigits)], 10, 64)
	return err == nil && time.Unix(seconds, 0).Sub(m.now).Abs() < nearNow
}
