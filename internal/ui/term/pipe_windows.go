package term

import (
	"errors"
	"io"

	"golang.org/x/sys/windows"
)

// readerGone leaves it to the next write to find a closed pipe.
func readerGone(io.Writer) bool { return false }

func isClosedPipe(err error) bool {
	return errors.Is(err, windows.ERROR_NO_DATA) || errors.Is(err, windows.ERROR_BROKEN_PIPE)
}
