package panics

import (
	"strings"
	"testing"
)

func TestCatch(t *testing.T) {
	if err := Catch(func() {}); err != nil {
		t.Errorf("without a panic: %v", err)
	}

	err := Catch(func() { panic("hunter2") })
	if err == nil || !strings.Contains(err.Error(), "of type string at panics/panics_test.go:") {
		t.Fatalf("got %v", err)
	}
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the panic's value is shown: %v", err)
	}

	if again := Catch(func() { panic(err) }); again.Error() != err.Error() {
		t.Errorf("passed on, it became %v", again)
	}
}
