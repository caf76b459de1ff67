package apiserver

import (
	"encoding/xml"
	"syscall"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

func TestEachExamplePassesItsCases(t *testing.T) {
	t.Parallel()
	for name, tally := range map[string]string{
		"controller-runtime": "4 cases: 4 passed",
		"go":                 "2 cases: 2 passed",
		"java":               "2 cases: 2 passed",
		"node":               "2 cases: 2 passed",
		"python":             "2 cases: 2 passed",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := h.NewUser(t)
			u.Example(name)
			run := u.Start("test", "--to", u.FreePort())
			run.AwaitFor(h.BuildLimit, tally)
			run.Wait(0)
			u.Lacks(run.Output(), "no webhook was called")
		})
	}
}

// seededBug is an edit to examples/controller-runtime, and what "whdev test" must say of it.
type seededBug struct {
	file, right, wrong string
	failingCase        string
	report             string
}

func TestSeededBugsFailTheExamplesCasesOnSave(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Example("controller-runtime")
	const validation = "if w.Spec.Replicas > 10 {"
	bugs := []seededBug{
		{"main.go", validation, "if w.Spec.Replicas >= 10 {", "replicas", "+ outcome: deny"},
		{"main.go", `Colour = "grey"`, `Colour = "gray"`, "colour", "+   spec.colour: gray"},
		{"widget.go", "w.Spec.Colour\n\treturn", "\"\"\n\treturn", "versions", "conversion-lossy"},
		{"main.go", validation, "if w.DeletionTimestamp.Unix() > 10 {", "colour", u.LineOf("main.go", validation)},
	}
	run := u.Start("test", "--watch", "--junit", "reports/junit.xml", "--to", u.FreePort())
	run.AwaitFor(h.BuildLimit, "4 passed")

	for _, bug := range bugs {
		u.Edit(bug.file, bug.right, bug.wrong)
		run.Await("FAIL  cases/" + bug.failingCase + ".yaml")
		run.Await(bug.report)
		run.Await("waiting for a save")
		u.Contains(failuresIn(u, "reports/junit.xml")["cases/"+bug.failingCase+".yaml"], bug.report)
		u.Edit(bug.file, bug.wrong, bug.right)
		run.Await("4 passed")
	}

	u.Edit("webhooks.yaml", "[CREATE, UPDATE, DELETE]", "[CREATE, DELETE]")
	run.Await("FAIL  cases/replicas.yaml")
	u.Edit("cases/replicas.expected.yaml", "deny\n  message: a widget has at most 10 replicas", "accept")
	run.Await("4 passed")

	u.Edit("main.go", validation, "if nonsense {")
	run.Await("the build failed")
	u.Write("cases/more.yaml", h.ConfigMap("a"))
	run.Await("nothing is tested while the build fails")
	u.Must(run.Process.Signal(syscall.SIGINT))
	run.Wait(1)
}

// failuresIn returns the text of each failure in a JUnit report, by its case.
func failuresIn(u *h.User, file string) map[string]string {
	u.Helper()
	var report struct {
		Failures int `xml:"failures,attr"`
		Cases    []struct {
			Name    string  `xml:"name,attr"`
			Failure *string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	u.Must(xml.Unmarshal([]byte(u.Read(file)), &report))
	failures := map[string]string{}
	for _, one := range report.Cases {
		if one.Failure != nil {
			failures[one.Name] = *one.Failure
		}
	}
	u.Must(h.Expect(len(failures) == report.Failures, "it counts %d failures of %d", report.Failures, len(failures)))
	return failures
}
