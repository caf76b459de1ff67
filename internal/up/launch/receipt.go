package launch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

// maxNamed is how many variables the receipt names, and how many mounts.
const maxNamed = 24

// receipt says what the command has of its pod, and what not. It shows no variable's value.
func (l *Launch) receipt() string {
	spec := l.pod.spec
	from := "from the input"
	if spec.Workload.Installed {
		from = "as installed"
	}
	lines := []string{fmt.Sprintf("%s, %s; container %s", spec.Workload, from, spec.Container.Name)}
	add := func(label string, texts ...string) {
		for _, text := range texts {
			lines = append(lines, fmt.Sprintf("%-9s %s", label, text))
			label = ""
		}
	}
	add("env", l.envLines()...)
	add("files", l.fileLines()...)
	add("identity", l.identityLine())
	add("left out", slices.Concat(l.pod.settings.LeftOut, l.missedLines(), l.unreachedLines())...)
	add("env file", l.EnvFile())
	if len(l.options.Command) > 0 {
		add("command", l.commandLine())
	} else if len(l.pod.settings.Args) > 0 {
		add("arguments", l.commandLine())
	}
	return strings.Join(lines, "\n")
}

func shorten(items []string) []string {
	if len(items) <= maxNamed {
		return items
	}
	return append(items[:maxNamed], fmt.Sprintf("and %d more", len(items)-maxNamed))
}

func (l *Launch) envLines() (lines []string) {
	var names []string
	for _, variable := range l.pod.settings.Env {
		names = append(names, variable.Name)
	}
	if len(names) > 0 {
		lines = append(lines, strings.Join(shorten(names), ", "))
	}
	if overruled := l.pod.settings.Overruled; len(overruled) > 0 {
		lines = append(lines, "your own value stands for "+strings.Join(overruled, ", "))
	}
	return lines
}

func (l *Launch) fileLines() (lines []string) {
	mounts := l.pod.settings.Mounts
	for _, mount := range mounts {
		lines = append(lines, mount.Path+": "+mount.From)
	}
	lines = shorten(lines)
	switch {
	case len(mounts) == 0:
		return nil
	case !slices.ContainsFunc(mounts, func(mount container.Mount) bool { return l.paths.shows(mount.Path) }):
		return append(lines, "they are under "+l.pod.tree.Root)
	case len(l.paths.missed) > 0:
		return append(lines, "some are at those paths for the command alone, and all are under "+l.pod.tree.Root)
	}
	return append(lines, "they are at those paths for the command alone, and under "+l.pod.tree.Root)
}

func (l *Launch) identityLine() string {
	w := l.pod.spec.Workload
	account := fmt.Sprintf("the ServiceAccount %s/%s", w.Namespace, w.ServiceAccount())
	if l.access.account != nil {
		return account + ", by a token that is renewed"
	}
	line := fmt.Sprintf("your own, so a missing permission will not show: %s %v", account, l.access.accountErr)
	if errors.Is(l.access.accountErr, workload.ErrNoAccount) && !l.options.Sandbox {
		line += "; --sandbox installs the input's"
	}
	return line
}

// missedLines say what a process will not find that has a path written into it.
func (l *Launch) missedLines() (lines []string) {
	byReason := map[string][]string{}
	for _, mountPath := range slices.Sorted(maps.Keys(l.paths.missed)) {
		reason := l.paths.missed[mountPath].Error()
		byReason[reason] = append(byReason[reason], mountPath)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		mountPaths := strings.Join(byReason[reason], ", ")
		lines = append(lines, fmt.Sprintf("a fixed path will miss %s: %s", mountPaths, reason))
	}
	if l.paths.missed[container.ServiceAccountPath] != nil {
		lines = append(lines, "so in-cluster configuration will fail; the kubeconfig is in $KUBECONFIG, "+
			"and --kubeconfig-flag passes it")
	}
	return lines
}

func (l *Launch) unreachedLines() (lines []string) {
	for _, target := range l.pod.settings.Unreached {
		lines = append(lines, "a Service that the pod names: --forward "+target+" reaches it")
	}
	return lines
}

func (l *Launch) commandLine() string {
	command := slices.Clone(l.options.Command)
	for _, arg := range l.pod.settings.Args {
		command = append(command, arg.Shown)
	}
	return l.options.Redactor.Text(shellquote.Join(command...))
}

// reportChangedFiles passes over tokens, which change all the time.
func (l *Launch) reportChangedFiles(mountPaths []string) {
	mountPaths = slices.DeleteFunc(mountPaths, func(path string) bool { return path == container.ServiceAccountPath })
	if len(mountPaths) > 0 {
		l.options.Console.Say("the files in %s changed; as in a pod, the process goes on", words.List(mountPaths))
	}
}

// reportLeftOut says what a change has added to the receipt's list.
func (l *Launch) reportLeftOut(before []string) {
	if l.pod == nil {
		return
	}
	for _, note := range l.pod.settings.LeftOut {
		if !slices.Contains(before, note) {
			l.options.Console.Warn("the command does not get %s", note)
		}
	}
}
