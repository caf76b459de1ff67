package tunnel

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/timeouts"
)

const (
	workDir = "/whdev"

	// An upload is tried uploadTries times, with pauses that grow by uploadPause.
	uploadTries = 4
	uploadPause = 100 * time.Millisecond
	// shellLimit is the wait for the script's first line, and transferLimit that for the whole relay.
	shellLimit    = 30 * time.Second
	transferLimit = 2 * time.Minute
)

// waitScript is the container's command. It waits for the upload and then
// becomes the relay, so that the relay gets the pod's signals. The pipe is
// opened for writing too, so that opening it does not block.
//
// If whdev dies first, nothing else would end the pod. So it gives up after 20 s
// without an upload, and after 15 minutes with one, which may wait for a compile.
const waitScript = `cd ` + workDir + `
trap 'exit 0' TERM
[ -p uploaded ] || mkfifo uploaded
exec 3<>uploaded
idle=0 total=0
until [ -x relay ]; do
  [ ! -e uploading ] || idle=0
  if [ $((idle += 1)) -gt 20 ] || [ $((total += 1)) -gt 900 ]; then
    echo "whdev did not send the relay" | tee /dev/termination-log
    exit 0
  fi
  timeout 1 head -n 1 <&3 >/dev/null 2>&1 &
  wait
done
exec ./relay "$@"`

// uploadScript prints the node's architecture, and then reads a line with a
// length and a hash, and the gzipped relay. It does not wait for the end of
// stdin, which a container runtime can signal before all of the data.
const uploadScript = `set -e; cd ` + workDir + `
trap 'rm -f uploading' EXIT; : >uploading
uname -m
read -r size hash
head -c "$size" >relay.gz
echo "$hash  relay.gz" | sha256sum -c >&2
gunzip -c relay.gz >relay.new; chmod 500 relay.new; mv relay.new relay; rm relay.gz
[ ! -p uploaded ] || echo 1<>uploaded
echo done`

// Upload sends the relay to its container, which then runs it. It tries again
// while the container is not yet there to take an exec.
func (r *Relay) Upload(ctx context.Context) error {
	if r.Prebuilt {
		return nil
	}
	for try := 1; ; try++ {
		start := time.Now()
		err := r.uploadOnce(ctx)
		r.log.Info("relay: upload", zap.Int("try", try), zap.Duration("took", time.Since(start)), zap.Error(err))
		if err == nil {
			return nil
		}
		if try == uploadTries || isRefusal(err) || timeouts.Sleep(ctx, time.Duration(try)*uploadPause) != nil {
			return fmt.Errorf("sending the relay to pod %s/%s: %w; the image must have busybox's tools, "+
				"and where exec is forbidden use an image with the relay in it (--relay-image with --relay-prebuilt)",
				r.Namespace, r.Name, err)
		}
	}
}

func (r *Relay) uploadOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, compileLimit) // it may include compiling
	defer cancel()
	shell, err := r.inPod().Exec(ctx, containerName, "sh", "-c", uploadScript)
	if err != nil {
		return err
	}
	defer func() { _ = shell.Close() }()
	return sendRelay(shell, cancel, func(arch string) ([]byte, error) { return Binary(ctx, arch) })
}

// sendRelay is whdev's side of uploadScript. It calls abort, which must end the shell, if that stalls.
func sendRelay(shell io.ReadWriter, abort func(), binaryFor func(arch string) ([]byte, error)) error {
	stalled := time.AfterFunc(shellLimit, abort)
	defer stalled.Stop()
	lines := bufio.NewReader(shell)
	machine, err := lines.ReadString('\n')
	if err != nil {
		return err
	}
	stalled.Stop()

	arch, err := goArchOf(strings.TrimSpace(machine))
	if err != nil {
		return err
	}
	packed, err := binaryFor(arch)
	if err != nil {
		return err
	}

	stalled.Reset(transferLimit)
	if _, err := fmt.Fprintf(shell, "%d %x\n%s", len(packed), sha256.Sum256(packed), packed); err != nil {
		return err
	}
	if reply, err := lines.ReadString('\n'); reply != "done\n" {
		return errors.Join(errors.New("the upload was cut short"), err)
	}
	return nil
}

// goArchOf translates what "uname -m" prints.
func goArchOf(machine string) (string, error) {
	switch machine {
	case "x86_64":
		return "amd64", nil
	case "aarch64":
		return "arm64", nil
	}
	return "", fmt.Errorf("the node's architecture is %q, and the relay runs on amd64 and arm64", machine)
}
