package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// editItem lets the user edit a request. Text that does not parse is kept, so that no work is lost.
func (a *app) editItem(ctx context.Context, item replay.Item) (replay.Item, error) {
	editor, err := shellquote.Split(cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi"))
	if err != nil || len(editor) == 0 {
		return item, errors.New("$EDITOR is no command; set it to one, as in EDITOR='code --wait'")
	}
	dir, err := os.MkdirTemp("", "whdev-edit-")
	if err != nil {
		return item, err
	}
	file := filepath.Join(dir, "request.yaml")
	if err := os.WriteFile(file, []byte(item.Text()+"\n"), 0o600); err != nil {
		return item, err
	}

	process := exec.CommandContext(ctx, editor[0], append(editor[1:], file)...)
	process.Stdin = a.stdin
	process.Stdout = a.stderr // stdout may be a pipe
	process.Stderr = a.stderr
	if err := process.Run(); err != nil {
		failure := fmt.Errorf("running the editor %s: %w; name another in $EDITOR", editor[0], err)
		return item, errors.Join(failure, os.RemoveAll(dir))
	}

	text, err := manifests.ReadFile(file)
	if err == nil {
		item, err = item.Edited(text)
	}
	if err != nil {
		return item, fmt.Errorf("%w; your text is kept in %s", err, file)
	}
	return item, os.RemoveAll(dir)
}
