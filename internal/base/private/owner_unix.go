//go:build unix

package private

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// controlledByOthers says how another user could change what a directory holds.
// Above the target a sticky directory such as /tmp is safe, and so is a group
// that is the user's own.
func controlledByOthers(info fs.FileInfo, target bool) string {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return ""
	}
	mode := info.Mode()
	switch {
	case stat.Uid != 0 && int(stat.Uid) != os.Geteuid():
		return fmt.Sprintf("belongs to another user (uid %d)", stat.Uid)
	case mode&fs.ModeSymlink != 0, mode&fs.ModeSticky != 0 && !target:
		return ""
	case mode&0o002 != 0, mode&0o020 != 0 && stat.Gid != stat.Uid:
		return "is writable by other users"
	}
	return ""
}
