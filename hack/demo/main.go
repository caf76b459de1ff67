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

func demo(whdev string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	dir, err := os.MkdirTemp("", "whdev-demo-")
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	project := filepath.Join(dir, "project")
	program, pathErr := filepath.Abs(whdev)
	port, portErr := freePort(ctx)
	up := exec.CommandContext(ctx, program, "up", "--sandbox", "--to", port, "--cert-dir", filepath.Join(dir, "certs"))
	up.Dir, up.Env, up.Stdout = project, append(os.Environ(), "WHDEV_STATE_DIR="+filepath.Join(dir, "state")), os.Stdout
	up.Cancel = func() error { return up.Process.Signal(os.Interrupt) }
	progress, pipeErr := up.StderrPipe()
	if err = errors.Join(err, pathErr, portErr, pipeErr, os.CopyFS(project, os.DirFS("examples/go"))); err == nil {
		say("whdev up --sandbox    (in a copy of examples/go)")
		err = up.Start()
	}
	if err != nil {
		cancel()
		return err
	}
	lines := bufio.NewScanner(progress)
	// await shows whdev's progress up to a line with the text.
	await := func(text string) error {
		for lines.Scan() {
			if fmt.Println(lines.Text()); strings.Contains(lines.Text(), text) {
				return nil
			}
		}
		return errors.New("whdev ended early")
	}
	err = play(ctx, dir, await)
	say("Ctrl-C")
	cancel()
	_, _ = await("\x00"), up.Wait() // it was told to end
	return err
}

func play(ctx context.Context, dir string, await func(string) error) error {
	if err := await("--dry-run"); err != nil {
		return err
	}
	kubeconfigs, _ := filepath.Glob(filepath.Join(dir, "state", "runs", "*", "kubeconfig")) // the pattern is valid
	client, err := kube.Connect(kube.Selection{Kubeconfig: strings.Join(kubeconfigs, "")})
	if err != nil {
		return err
	}
	create := func(title, name, securityContext string) {
		say(title)
		pod := fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"securityContext":%s,"containers":[{"name":"app","image":"busybox"}]}}`, name, securityContext)
		err := client.Request(http.MethodPost, "/api/v1/namespaces/default/pods").Body([]byte(pod)).Do(ctx).Error()
		if time.Sleep(1200 * time.Millisecond); err != nil {
			fmt.Println("\nkubectl would say:", err)
		}
	}
	create("A mutation: creating a pod without a team label", "web", "{}")
	create("A denial: creating a pod that runs as root", "root", `{"runAsUser":0}`)
	say("A failure: saving main.go without its nil check")
	file := filepath.Join(dir, "project", "main.go")
	source, err := os.ReadFile(file)
	if err = errors.Join(err, os.WriteFile(file, bytes.Replace(source, []byte("user != nil && "), nil, 1), 0o600)); err != nil {
		return err
	}
	if err := await("still denied"); err != nil {
		return err
	}
	create("Creating a pod without runAsUser", "plain", "{}")
	return nil
}

func say(title string) { fmt.Printf("\n== %s\n", title) }

func freePort(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
