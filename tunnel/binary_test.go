package tunnel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"io"
	"testing"
)

// The relay's source is compiled with no module but its own.
func TestRelayCompilesFromItsEmbeddedSource(t *testing.T) {
	packed, err := compile(t.Context(), "amd64")
	if err != nil {
		t.Fatal(err)
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	binary, _ := io.ReadAll(unpacker)
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil || file.Machine != elf.EM_X86_64 || file.Section(".interp") != nil {
		t.Fatalf("it is no static amd64 program: %v", err)
	}
}
