package harness

import (
	"fmt"
	"strings"
	"time"
)

// SaveUnderLoad changes a word in a file again and again, each time waiting
// for a request's answer to have the new one. No request may fail meanwhile.
func (u *User) SaveUnderLoad(saves int, file, word string, request func() Answer) {
	u.Helper()
	stop := Load(2, 20*time.Millisecond, func() error { return request().Err })
	defer func() {
		if count, errs := stop(); len(errs) > 0 || count < saves {
			u.Errorf("%d of %d requests failed: %v", len(errs), count, errs[:min(len(errs), 3)])
		}
	}()
	for i := range saves {
		next := fmt.Sprintf("save-%d-of-%s", i, u.Namespace)
		u.Edit(file, `"`+word+`"`, `"`+next+`"`)
		word = next
		u.Eventually("the new code answers", func() error {
			time.Sleep(50 * time.Millisecond)
			got := request().String()
			return Expect(strings.Contains(got, next), "got %s", got)
		})
	}
}
