package harness

import (
	"fmt"
	"strings"
	"time"
)

const (
	// WaitLimit bounds each wait. It is long, since few tests judge speed.
	WaitLimit = 90 * time.Second
	// BuildLimit bounds a wait that has a first build in it.
	BuildLimit = 15 * time.Minute

	pollInterval = 20 * time.Millisecond
)

// Must ends the test on an error.
func (u *User) Must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// Accepted ends the test if the request failed, and otherwise returns the object as JSON.
func (u *User) Accepted(answer Answer) string {
	u.Helper()
	u.Must(answer.Err)
	return answer.String()
}

// Equal ends the test unless the texts are the same.
func (u *User) Equal(got, want string) {
	u.Helper()
	if got != want {
		u.Fatalf("got  %s\nwant %s", got, want)
	}
}

// Contains ends the test unless text has every part.
func (u *User) Contains(text string, parts ...string) {
	u.Helper()
	u.Must(Has(text, parts...))
}

// Lacks ends the test if text has any part, or is empty and so proves nothing. An API server's
// answer should come through Accepted, since an error lacks most things too.
func (u *User) Lacks(text string, parts ...string) {
	u.Helper()
	if strings.TrimSpace(text) == "" {
		u.Fatalf("there is no text in which to look for %q", parts)
	}
	for _, part := range parts {
		if strings.Contains(text, part) {
			u.Fatalf("unwanted %q in:\n%s", part, text)
		}
	}
}

// Within ends the test unless try succeeds in time, and returns how long that took.
func (u *User) Within(limit time.Duration, what string, try func() error) time.Duration {
	u.Helper()
	start := time.Now()
	for {
		err := try()
		if err == nil {
			return time.Since(start)
		}
		if time.Since(start) > limit {
			u.Fatalf("not within %s: %s: %v", limit, what, err)
		}
		time.Sleep(pollInterval)
	}
}

// Eventually is Within WaitLimit.
func (u *User) Eventually(what string, try func() error) {
	u.Helper()
	u.Within(WaitLimit, what, try)
}

// Expect is an error unless ok.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Has is an error unless text has every part.
func Has(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("missing %q in:\n%s", part, text)
		}
	}
	return nil
}
