package launch

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/local/volumes"
	"github.com/whdev/whdev/internal/workload/container"
)

// This file explains a process that has died for want of something that its pod has.

const (
	// lastLines is how much of a dead process's output is searched. A usage text may follow the error.
	lastLines = 100
	maxQuoted = 300
	// lookUpLimit bounds the search for the workload, which holds up the restart.
	lookUpLimit = 3 * time.Second
)

var (
	// inClusterFailure is how the clients of Go, Python, Java and Node fail outside a pod.
	inClusterFailure = regexp.MustCompile(`KUBERNETES_SERVICE_HOST|Service host/port is not set|` +
		`not running in-cluster|kubernetes\.io/serviceaccount`)
	// mentionsWant keeps a line that merely logs a setting from counting as evidence.
	mentionsWant = regexp.MustCompile(`(?i)error|exception|fatal|panic|fail|missing|required|must|unable|cannot|` +
		`can't|couldn't|could not|not (set|found|defined|exist)|no such|\bno\b|unset|undefined|empty|ENOENT`)
	variableName = regexp.MustCompile(`\b[A-Z][A-Z0-9]*(_[A-Z0-9]+)+\b`)
)

// hint is something that a process may have died on.
type hint struct {
	// isIn tells whether a line of output is about it.
	isIn func(line string) bool
	// what completes "the process ended on ...".
	what, fix string
}

func mentionOf(word string) func(string) bool {
	return regexp.MustCompile(`(^|[^\w/.-])` + regexp.QuoteMeta(word) + `($|[^\w-])`).MatchString
}

// Ended is told of a process that has ended by itself.
func (l *Launch) Ended(_ string, lines []string) {
	lines = l.options.Redactor.Lines(lines[max(0, len(lines)-lastLines):])
	if finding, isExplained := explainDeath(lines, l.next.Load().hints); isExplained {
		l.options.Console.FindingOnce(finding)
	}
}

// explainDeath asks for the hints only if some line could bear one out.
func explainDeath(lines []string, hints func() []hint) (_ findings.Finding, isExplained bool) {
	lines = slices.DeleteFunc(lines, func(line string) bool { return !mentionsWant.MatchString(line) })
	if len(lines) == 0 {
		return findings.Finding{}, false
	}
	for _, h := range hints() {
		if at := slices.IndexFunc(lines, h.isIn); at >= 0 {
			return findings.New(findings.Error, findings.NeedsWorkload, "the process ended on %s", h.what).
				Because("%s", words.Cut(strings.TrimSpace(lines[at]), maxQuoted)).
				Try("%s", h.fix), true
		}
	}
	return findings.Finding{}, false
}

// hints returns what to look for after a death. Without --workload, it looks for the pod only then.
func (l *Launch) hints() func() []hint {
	if l.pod != nil {
		missed := hintsForMissedPaths(l.paths.missed, l.pod.tree)
		return func() []hint { return missed }
	}
	finder := l.finder
	return sync.OnceValue(func() []hint {
		ctx, cancel := context.WithTimeout(l.life, lookUpLimit)
		defer cancel()
		spec, err := l.options.FindContainer(ctx, finder)
		if err != nil {
			const fix = "have it read $KUBECONFIG, pass --kubeconfig-flag, or name its pod with --workload=deploy/NAME"
			return []hint{inClusterHint(fix)}
		}
		return hintsForPod(spec, l.options.Command, byName(slices.Concat(os.Environ(), l.options.Env)))
	})
}

func inClusterHint(fix string) hint {
	const what = "the in-cluster configuration, which only a pod has"
	return hint{isIn: inClusterFailure.MatchString, what: what, fix: fix}
}

// hintsForPod are for a process that has none of its pod's settings.
func hintsForPod(spec container.Spec, command []string, env map[string]string) (hints []hint) {
	fix := "pass --workload, which gives it the env, arguments, files and ServiceAccount of " + spec.Workload.String()
	add := func(isIn func(string) bool, what string) {
		hints = append(hints, hint{isIn: isIn, what: what, fix: fix})
	}
	for _, variable := range spec.Container.Env {
		if env[variable.Name] == "" {
			add(mentionOf(variable.Name), "the variable "+variable.Name+", which its pod has")
		}
	}
	hints = append(hints, inClusterHint(fix))
	for _, mountPath := range spec.MountPaths() {
		if !exists(mountPath) {
			add(mentionOf(mountPath), "a file in "+mountPath+", which its pod mounts")
		}
	}
	if takesPodArgs(command) {
		for _, flag := range spec.FlagNames() {
			add(regexp.MustCompile(`(--|")`+regexp.QuoteMeta(flag)+`($|[^\w-])`).MatchString,
				"the flag --"+flag+", which its pod passes")
		}
	}
	if len(spec.Container.EnvFrom) > 0 { // whose keys whdev does not read unasked
		isUnset := func(name string) bool { return env[name] == "" }
		namesUnset := func(line string) bool {
			return slices.ContainsFunc(variableName.FindAllString(line, -1), isUnset)
		}
		add(namesUnset, "a variable that its pod may have through envFrom")
	}
	return hints
}

// hintsForMissedPaths are for a process that has its pod's files, and not at their real paths.
func hintsForMissedPaths(missed map[string]error, tree volumes.Tree) (hints []hint) {
	for _, mountPath := range slices.Sorted(maps.Keys(missed)) {
		if mountPath == container.ServiceAccountPath {
			hints = append(hints, inClusterHint("have it read $KUBECONFIG, or pass --kubeconfig-flag"))
			continue
		}
		hints = append(hints, hint{
			isIn: mentionOf(mountPath),
			what: fmt.Sprintf("the fixed path %s, where whdev shows it nothing: %v", mountPath, missed[mountPath]),
			fix:  "pass that path in a flag with --arg, which whdev rewrites to " + tree.Path(mountPath),
		})
	}
	return hints
}
