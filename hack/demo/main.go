// Command demo shows whdev on a throwaway API server, with examples/go: a
// mutation, a denial, and a crash that a saved bug causes.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/kube"
)

func main() {
	if err := demo(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

const (
	// demoLimit leaves time to download a control plane.
	demoLimit = 15 * time.Minute
	// readingPause lets whdev print a call, and the viewer read it.
	readingPause = 1200 * time.Millisecond
)

func demo(whdev string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, demoLimit)
	defer cancel()
	dir, err := os.MkdirTemp("", "whdev-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	up, err := prepareUp(ctx, whdev, dir)
	if err != nil {
		return err
	}
	stderr, err := up.StderrPipe()
	if err != nil {
		return err
	}
	say("whdev up --sandbox    (in a copy of examples/go)")
	if err := up.Start(); err != nil {
		return err
	}

	lines := progress{bufio.NewScanner(stderr)}
	err = play(ctx, dir, lines)
	say("Ctrl-C")
	cancel()
	lines.showRest()
	_ = up.Wait() // it was told to end
	return err
}

// prepareUp copies the example into dir, and returns a whdev for it that ctx interrupts.
func prepareUp(ctx context.Context, whdev, dir string) (*exec.Cmd, error) {
	project := filepath.Join(dir, "project")
	if err := os.CopyFS(project, os.DirFS("examples/go")); err != nil {
		return nil, err
	}
	program, err := filepath.Abs(whdev)
	if err != nil {
		return nil, err
	}
	port, err := freePort(ctx)
	if err != nil {
		return nil, err
	}

	up := exec.CommandContext(ctx, program, "up", "--sandbox", "--to", port, "--cert-dir", filepath.Join(dir, "certs"))
	up.Dir = project
	up.Env = append(os.Environ(), "WHDEV_STATE_DIR="+filepath.Join(dir, "state"))
	up.Stdout = os.Stdout
	up.Cancel = func() error { return up.Process.Signal(os.Interrupt) }
	return up, nil
}

// progress is whdev's stderr.
type progress struct{ lines *bufio.Scanner }

// showUntil prints up to a line with the text.
func (p progress) showUntil(text string) error {
	for p.lines.Scan() {
		fmt.Println(p.lines.Text())
		if strings.Contains(p.lines.Text(), text) {
			return nil
		}
	}
	return errors.New("whdev ended early")
}

func (p progress) showRest() {
	for p.lines.Scan() {
		fmt.Println(p.lines.Text())
	}
}

func play(ctx context.Context, dir string, lines progress) error {
	if err := lines.showUntil("--dry-run"); err != nil { // the banner's last line
		return err
	}
	kubeconfigs, _ := filepath.Glob(filepath.Join(dir, "state", "runs", "*", "kubeconfig")) // the pattern is valid
	if len(kubeconfigs) != 1 {
		return errors.New("the sandbox has written no kubeconfig")
	}
	client, err := kube.Connect(kube.Selection{Kubeconfig: kubeconfigs[0]})
	if err != nil {
		return err
	}

	say("A mutation: creating a pod without a team label")
	createPod(ctx, client, "web", "{}")
	say("A denial: creating a pod that runs as root")
	createPod(ctx, client, "root", `{"runAsUser":0}`)

	say("A failure: saving main.go without its nil check")
	if err := removeNilCheck(filepath.Join(dir, "project", "main.go")); err != nil {
		return err
	}
	if err := lines.showUntil("still denied"); err != nil {
		return err
	}
	say("Creating a pod without runAsUser")
	createPod(ctx, client, "plain", "{}")
	return nil
}

func createPod(ctx context.Context, client *kube.Client, name, securityContext string) {
	const form = `{"metadata":{"name":%q},
		"spec":{"securityContext":%s,"containers":[{"name":"app","image":"busybox"}]}}`
	pod := fmt.Appendf(nil, form, name, securityContext)
	err := client.Request(http.MethodPost, "/api/v1/namespaces/default/pods").Body(pod).Do(ctx).Error()
	select {
	case <-ctx.Done():
	case <-time.After(readingPause):
	}
	if err != nil {
		fmt.Println("\nkubectl would say:", err)
	}
}

func removeNilCheck(file string) error {
	source, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return os.WriteFile(file, bytes.Replace(source, []byte("user != nil && "), nil, 1), 0o600)
}

func say(title string) { fmt.Printf("\n== %s\n", title) }

func freePort(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
