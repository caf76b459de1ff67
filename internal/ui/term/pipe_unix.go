//go:build unix

package term

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// readerGone notices a closed pipe without writing to it.
func readerGone(w io.Writer) (gone bool) {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // on failure the next write will tell
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, err := unix.Poll(fds, 0)
		gone = err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
	})
	return gone
}

func isClosedPipe(err error) bool { return errors.Is(err, unix.EPIPE) }
