package debuglog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/klog/v2"
)

func TestAFloodIsBoundedAndHidesNoOtherEntry(t *testing.T) {
	path := filepath.Join(t.TempDir(), File)
	log := Open(path)
	log.CaptureClientGo()
	t.Cleanup(klog.ClearLogger)
	for range 1000 {
		log.Info("dialing")
		klog.Info("watch ended")
	}
	log.Info("connected")
	log.Close()

	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	counts := map[string]int{"dialing": ownPerMinute, "watch ended": clientGoPerMinute, "connected": 1}
	for message, want := range counts {
		if got := strings.Count(string(text), message); got != want {
			t.Errorf("%q is there %d times, want %d", message, got, want)
		}
	}
}

func TestALogThatCannotBeOpenedWritesNothing(t *testing.T) {
	dir := t.TempDir()
	log := Open(filepath.Join(dir, "missing", File))
	log.CaptureClientGo()
	log.Info("dialing")
	log.Close()
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("got %v, %v", entries, err)
	}
}
