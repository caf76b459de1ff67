package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func readUpWith(t *testing.T, file, commandLine string) *upFlags {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("whdev.yaml", []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := new(app).newUp()
	if err := cmd.ParseFlags(strings.Fields(commandLine)); err != nil {
		t.Fatal(err)
	}
	own, command := splitCommand(cmd, cmd.Flags().Args())
	if err := takeOptionalValues(cmd.Flags(), own); err != nil {
		t.Fatal(err)
	}
	flags, err := readUpFlags(cmd.Flags(), command)
	if err != nil {
		t.Fatal(err)
	}
	return flags
}

func TestAChoiceOnTheCommandLineOverrulesItsAlternativesInTheFile(t *testing.T) {
	cluster := func(o *upFlags) string { return fmt.Sprint(o.Sandbox, o.Cluster.Flags()) }
	scope := func(o *upFlags) string { return fmt.Sprint(o.Registered.AllNamespaces, o.Registered.Namespaces) }
	sources := func(o *upFlags) string {
		return fmt.Sprint(o.Registered.Files, o.Registered.Helm.Values, o.Registered.Mutate, o.Registered.Validate)
	}
	command := func(o *upFlags) string { return fmt.Sprint(o.Process.Command) }
	tests := []struct {
		file, commandLine string
		field             func(*upFlags) string
		want              string
	}{
		{"context: dev", "--sandbox", cluster, "true []"},
		{"context: dev", "--as-group a --as-group b", cluster, "false [--as-group a --as-group b --context dev]"},
		{"sandbox: true", "--context dev", cluster, "false [--context dev]"},
		{"sandbox: true", "--server https://a.test", cluster, "false [--server https://a.test]"},
		{"namespace: [a, b]", "", scope, "false [a b]"},
		{"namespace: [a, b]", "-n c,d", scope, "false [c d]"},
		{"namespace: a", "-A", scope, "true []"},
		{"all-namespaces: true", "-n a", scope, "false [a]"},
		{"{filename: a, values: v, validate: b}", "--mutate c", sources, "[] [] [c] []"},
		{"command: python app.py", "", command, "[python app.py]"},
		{"command: python app.py", "-- go run .", command, "[go run .]"},
	}
	for _, test := range tests {
		if got := test.field(readUpWith(t, test.file, test.commandLine)); got != test.want {
			t.Errorf("%q with %q: got %s, want %s", test.file, test.commandLine, got, test.want)
		}
	}
}

func TestTheWaysOfWritingATimeout(t *testing.T) {
	tests := []struct {
		file, commandLine string
		want              time.Duration
	}{
		{"", "--timeout", 30 * time.Second},
		{"", "--timeout 5", 5 * time.Second},
		{"", "--timeout=7s -- app", 7 * time.Second},
		{"timeout: true", "", 30 * time.Second},
		{"timeout: false", "", 0},
		{"timeout: 9", "", 9 * time.Second},
	}
	for _, test := range tests {
		if got := readUpWith(t, test.file, test.commandLine).Registered.Timeout; got != test.want {
			t.Errorf("%q with %q: got %s", test.file, test.commandLine, got)
		}
	}
}

func TestTheWaysOfWritingAWorkload(t *testing.T) {
	for _, test := range []struct{ file, commandLine, want string }{
		{"", "--workload", "auto"},
		{"", "--workload deploy/a --timeout 5 -- app", "deploy/a"},
		{"", "--workload=sts/b/a", "sts/b/a"},
		{"workload: true", "", "auto"},
		{"workload: deploy/a", "--workload=false", ""},
		{"{workload: true, command: app}", "--tap shop", ""},
	} {
		if got := readUpWith(t, test.file, test.commandLine).Launch.Workload; got != test.want {
			t.Errorf("%q with %q: got %q", test.file, test.commandLine, got)
		}
	}
}

func TestAFlagWithoutItsValueIsNamed(t *testing.T) {
	for _, flag := range []string{"--build", "--forward"} {
		cmd := new(app).newUp()
		if err := cmd.ParseFlags([]string{flag, "--", "app"}); err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(takeOptionalValues(cmd.Flags(), cmd.Flags().Args()))
		if !strings.HasPrefix(got, flag+" needs a value") {
			t.Errorf("got %s", got)
		}
	}
}

func TestAShadowMutesItsCommandUnlessTheUserHasAskedForMore(t *testing.T) {
	for commandLine, want := range map[string]string{
		"--shadow a -- run":               "[.*]",
		"--shadow a":                      "[]",
		"--shadow a -v -- run":            "[]",
		"--shadow a -o json -- run":       "[]",
		"--shadow a --mute DEBUG -- run":  "[DEBUG]",
		"--shadow a --intercept b -- run": "[]",
	} {
		if got := fmt.Sprint(readUpWith(t, "", commandLine).Process.Mute); got != want {
			t.Errorf("%s: got %s, want %s", commandLine, got, want)
		}
	}
}

func TestAShadowLeavesOutTheFilesOwnWebhooks(t *testing.T) {
	registered := readUpWith(t, "{mutate: pods=/m, filename: a.yaml}", "--shadow a").Registered
	if !registered.Empty() {
		t.Errorf("it would register %+v", registered.Sources)
	}
}
