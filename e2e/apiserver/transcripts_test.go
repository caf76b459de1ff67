package apiserver

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/e2e/transcript"
)

// TestTranscripts has the output that needs an API server. The rest is in internal/cli.
// Beside whdev, a script has these commands:
//
//	install FILE   creates the file's objects for the rest of the script
//	create FILE    creates an object, which with "!" must be refused
//	start ARGS...  runs whdev in the background, and waits for its banner
//	await TEXT     waits for its next line with that text
//	interrupt      sends it Ctrl-C, and adds its output to the transcript
//	sigkill        kills it and its watchdog
func TestTranscripts(t *testing.T) {
	t.Parallel()
	commands := map[string]transcript.Command{
		"install":   scripted((*script).install),
		"create":    scripted((*script).create),
		"start":     scripted((*script).start),
		"await":     scripted(func(s *script, _ bool, args []string) { s.up.Await(args[0]) }),
		"interrupt": scripted((*script).interrupt),
		"sigkill":   scripted(func(s *script, _ bool, _ []string) { s.up.KillWithWatchdog() }),
	}
	testscript.Run(t, transcript.Params(setUpScript, commands))
}

// script is the state of one script.
type script struct {
	*testscript.TestScript
	user *h.User
	// up runs in the background, with the arguments upArgs.
	up     *h.Up
	upArgs []string
}

type scriptKey struct{}

func setUpScript(env *testscript.Env) error {
	tb, isTB := env.T().(testing.TB)
	if !isTB {
		return errors.New("testscript gives no testing.TB")
	}
	u := h.NewUser(tb)
	u.Dir = env.WorkDir
	env.Values[scriptKey{}] = &script{user: u}
	env.Vars = append(env.Vars, u.Env...)
	env.Setenv("WHDEV", u.Binary)
	env.Setenv("WEBHOOK", u.Webhook(labelOrDeny))
	env.Setenv("NAMESPACE", u.Namespace)
	env.Setenv("SCRUB", "NAMESPACE RUN INSPECTOR")
	return nil
}

// labelOrDeny is a webhook whose patch fails for an object without labels.
func labelOrDeny(e h.Exchange) {
	if e.Name == "unwanted" {
		e.Deny("that name is taken")
		return
	}
	e.Patch(h.Add("/metadata/labels/team", `"blue"`))
}

func scripted(command func(s *script, negated bool, args []string)) transcript.Command {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		s, _ := ts.Value(scriptKey{}).(*script)
		s.TestScript = ts
		command(s, negated, args)
	}
}

func (s *script) install(_ bool, args []string) {
	s.user.Install(os.Expand(s.ReadFile(args[0]), s.Getenv))
}

func (s *script) create(negated bool, args []string) {
	answer := s.user.Create(s.ReadFile(args[0]))
	if refused := answer.Err != nil; refused != negated {
		s.Fatalf("the API server's answer is: %s", answer)
	}
}

func (s *script) start(_ bool, args []string) {
	s.up = s.user.Start(args...)
	s.upArgs = args
	s.Setenv("RUN", strings.Fields(s.up.Await("is ready"))[1])
	s.Setenv("INSPECTOR", strings.Fields(s.up.Await("inspector"))[1])
}

// interrupt records both streams as one, in the order in which a terminal shows them.
func (s *script) interrupt(bool, []string) {
	s.up.Stop()
	transcript.Record(s.TestScript, s.upArgs, s.up.Output(), "", 0)
}
