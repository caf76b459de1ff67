package realpaths

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// self is this very program, even after its file has been replaced.
const self = "/proc/self/exe"

// namespaces keeps the user's own ids, and the two capabilities that mounting takes.
func namespaces() (*syscall.SysProcAttr, error) {
	same := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
	}
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: same(os.Geteuid()),
		GidMappings: same(os.Getegid()),
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT},
	}, nil
}

// become runs a program in place of this one, without those capabilities.
func become(program string, argv []string) error {
	runtime.LockOSThread() // capabilities are a thread's
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return fmt.Errorf("starting %s: %w", argv[0], unix.Exec(program, argv, os.Environ()))
}

// mounter changes this process's view of the file system.
type mounter struct {
	stage string
	// private are the directories whose own entries now lie on a tmpfs, where more may be made.
	private []string
}

func (p Plan) mount() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("this machine allows no mounts in a user namespace (%w)", err)
	}
	m := &mounter{stage: p.Stage}
	for _, b := range p.Binds {
		if err := m.show(b); err != nil {
			return fmt.Errorf("mounting %s: %w", b.Target, err)
		}
	}
	return nil
}

func (m *mounter) show(b Bind) error {
	source, err := os.Stat(b.Source)
	if err != nil {
		return err
	}
	existing, missing := splitExisting(b.Target)
	target := filepath.Join(existing, missing)
	if missing != "" {
		if err := m.makeMountPoint(existing, missing, source.IsDir()); err != nil {
			return err
		}
	}
	return bind(b.Source, target)
}

// makeMountPoint makes a path below a directory that exists.
func (m *mounter) makeMountPoint(existing, missing string, isDir bool) error {
	// A copy of /tmp would keep the process's new files from everyone else. There, whdev
	// makes the first directory for all to see, and leaves it empty.
	first, rest, isDeeper := strings.Cut(missing, "/")
	firstIsDir := isDir || isDeeper
	if isShared(existing) && firstIsDir {
		existing = filepath.Join(existing, first)
		missing = rest
		if err := os.Mkdir(existing, 0o700); err != nil || !isDeeper {
			return err
		}
	}
	if !slices.Contains(m.private, existing) {
		if err := m.makePrivate(existing); err != nil {
			return err
		}
		m.private = append(m.private, existing)
	}

	target := filepath.Join(existing, missing)
	for dir := filepath.Dir(target); dir != existing; dir = filepath.Dir(dir) {
		m.private = append(m.private, dir)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	return makeEmpty(target, isDir)
}

// makePrivate replaces a directory by a tmpfs, into which each of its entries is bound.
func (m *mounter) makePrivate(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", m.stage, "tmpfs", 0, "mode=0755"); err != nil {
		return err
	}
	// Otherwise the entry that the stage lies in would bring a copy of the stage along.
	if err := unix.Mount("", m.stage, "", unix.MS_UNBINDABLE, ""); err != nil {
		return err
	}
	for _, entry := range entries {
		err := copyEntry(filepath.Join(dir, entry.Name()), filepath.Join(m.stage, entry.Name()), entry)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}

	if err := errors.Join(unix.Mount("", m.stage, "", unix.MS_PRIVATE, ""), os.Chdir(m.stage)); err != nil {
		return err
	}
	if err := unix.Mount(".", dir, "", unix.MS_MOVE, ""); err != nil || dir != "/" {
		return err
	}
	return unix.Chroot(".") // a process does not see a mount on its root by itself
}

func copyEntry(from, to string, entry fs.DirEntry) error {
	if entry.Type() == fs.ModeSymlink {
		link, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(link, to)
	}
	if err := makeEmpty(to, entry.IsDir()); err != nil {
		return err
	}
	return bind(from, to)
}

func makeEmpty(path string, isDir bool) error {
	if isDir {
		return os.Mkdir(path, 0o700)
	}
	return os.WriteFile(path, nil, 0o600)
}

func bind(source, target string) error {
	return unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

// isShared reports whether a directory is like /tmp, where processes leave files for each other.
func isShared(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && info.Mode()&fs.ModeSticky != 0
}
