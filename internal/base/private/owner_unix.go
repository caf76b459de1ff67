//go:build unix

package private

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// controlledByOthers says how another user could change what a directory holds.
// IsTarget is true for the directory that is to hold private files, and false for its
// parents. A sticky parent such as /tmp is safe, and so is a group that is the user's own.
func controlledByOthers(info fs.FileInfo, isTarget bool) string {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return ""
	}
	if stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return fmt.Sprintf("belongs to another user (uid %d)", stat.Uid)
	}

	mode := info.Mode()
	isLink := mode&fs.ModeSymlink != 0 // its own permissions mean nothing
	isStickyParent := mode&fs.ModeSticky != 0 && !isTarget
	if isLink || isStickyParent {
		return ""
	}
	everyoneMayWrite := mode&0o002 != 0
	aSharedGroupMayWrite := mode&0o020 != 0 && stat.Gid != stat.Uid
	if everyoneMayWrite || aSharedGroupMayWrite {
		return "is writable by other users"
	}
	return ""
}
