package container

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/workload"
)

// maxValue is what Linux allows one variable or argument.
const maxValue = 128 << 10

var errTooLong = fmt.Errorf("it is longer than %d KiB", maxValue>>10)

// machinesOwn matches the variables that say where this machine keeps programs, libraries and the
// user's files, which code a runtime loads, and which way leads out of it.
var machinesOwn = regexp.MustCompile(`^(?i:` + strings.Join([]string{
	`PATH|PATHEXT|HOME|USERPROFILE|USER|SHELL|PWD|TMPDIR|TEMP|TMP|XDG_.*`,
	`KUBECONFIG|KUBERNETES_(SERVICE_HOST|SERVICE_PORT|MASTER)|WHDEV_.*`,
	`(HTTP|HTTPS|ALL|NO)_PROXY`,
	`LD_(PRELOAD|LIBRARY_PATH|AUDIT)|DYLD_.*|GCONV_PATH|BASH_ENV|MAKEFLAGS|MAKEFILES`,
	`GO(PATH|ROOT|BIN|CACHE|MODCACHE|TMPDIR|ENV|FLAGS|PROXY|TOOLCHAIN|WORK|OS|ARCH)`,
	`PYTHON(PATH|HOME|STARTUP|USERBASE|PYCACHEPREFIX)|VIRTUAL_ENV|CONDA_PREFIX`,
	`NODE_(PATH|OPTIONS)|NPM_CONFIG_.*|DENO_DIR`,
	`CLASSPATH|JAVA_HOME|(JAVA_TOOL|JDK_JAVA|_JAVA)_OPTIONS|MAVEN_HOME|GRADLE_USER_HOME`,
	`GEM_(HOME|PATH)|BUNDLE_(PATH|GEMFILE|APP_CONFIG)|RUBY(LIB|OPT)|PERL5(LIB|OPT)|PHP_INI_SCAN_DIR`,
	`CARGO_(HOME|TARGET_DIR)|RUSTUP_HOME|DOTNET_(ROOT|STARTUP_HOOKS)`,
}, "|") + `)$`)

// addEnv follows the kubelet: first each envFrom, then each variable, and a later one replaces an earlier.
func (t *translation) addEnv() {
	for _, from := range t.spec.Container.EnvFrom {
		t.defineAll(from)
	}
	for _, variable := range t.spec.Container.Env {
		value, exists, err := t.valueOf(variable)
		if exists || err != nil {
			t.define(variable.Name, value, err)
		}
	}

	var machines []string
	for _, name := range slices.Sorted(maps.Keys(t.variables)) {
		switch {
		case machinesOwn.MatchString(name):
			machines = append(machines, name)
		case t.isUsers(name):
			t.Overruled = append(t.Overruled, name)
		default:
			t.carry(name, t.variables[name])
		}
	}
	if len(machines) > 0 {
		t.leaveOut(strings.Join(machines, ", "), "this machine has its own")
	}
}

func (t *translation) defineAll(from corev1.EnvFromSource) {
	ref := referenceOfAll(from)
	data, err := t.data.read(ref)
	if err != nil {
		t.leaveOut("an envFrom", "%v", err)
	}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		t.define(from.Prefix+key, textFrom(ref, from.Prefix+key, data[key]), nil)
	}
}

func textFrom(ref reference, variable string, value []byte) Text {
	if ref.Kind == workload.Secret {
		return Text{Value: string(value), Shown: "$(" + variable + ")"}
	}
	return plain(string(value))
}

func (t *translation) isUsers(name string) bool {
	_, isSet := t.local.Users[name]
	return isSet && !machinesOwn.MatchString(name)
}

// define notes one of the pod's variables, or why it cannot be had.
func (t *translation) define(name string, value Text, err error) {
	if t.isUsers(name) {
		value = Text{Value: t.local.Users[name], Shown: "$(" + name + ")"} // it may be a secret of theirs
		err = nil
	}
	if err == nil {
		err = checkVariable(name, value.Value)
	}
	t.unknown[name] = err != nil
	if err != nil {
		delete(t.variables, name)
		t.leaveOut(name, "%v", err)
		return
	}
	t.variables[name] = value
}

func checkVariable(name, value string) error {
	switch {
	case name == "" || strings.ContainsAny(name, "=\x00"):
		return errors.New("that is no variable's name")
	case len(name)+len(value) >= maxValue:
		return errTooLong
	case strings.Contains(value, "\x00"):
		return errors.New("its value has a NUL byte")
	}
	return nil
}

// valueOf is false, with no error, for an optional variable that does not exist.
func (t *translation) valueOf(variable corev1.EnvVar) (_ Text, exists bool, _ error) {
	from := variable.ValueFrom
	if from == nil {
		value, err := t.expand(variable.Value, nil)
		return value, true, err
	}
	if ref := referenceOfKey(from); ref.Name != "" {
		value, exists, err := t.data.readKey(ref, ref.key)
		return textFrom(ref, variable.Name, value), exists, err
	}
	value, err := t.spec.downward(from.FieldRef, from.ResourceFieldRef)
	return plain(value), true, err
}

func (t *translation) carry(name string, value Text) {
	isPortOfWhdev := name == "PORT" && t.spec.Workload.Port() == 0 // then nothing says that it is another's
	if isPortOfWhdev {
		value = plain(t.local.Own[name])
	}
	if mountPath, namesMissing := t.missingMountIn(value.Value); namesMissing {
		t.leaveOut(name, "it names %s", mountPath)
		return
	}
	t.Env = append(t.Env, Variable{Name: name, Text: t.localize(name, value)})
}

// variableReference is $(NAME), or the $$ that stands for one dollar sign.
var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces each $(NAME) as the kubelet does, which leaves one that is not defined. Variables in
// first come before the pod's.
func (t *translation) expand(template string, first map[string]string) (Text, error) {
	var value, shown strings.Builder
	write := func(part Text) {
		value.WriteString(part.Value)
		shown.WriteString(part.Shown)
	}
	copied := 0
	for _, at := range variableReference.FindAllStringIndex(template, -1) {
		write(plain(template[copied:at[0]]))
		copied = at[1]
		replacement, err := t.replacementOf(template[at[0]:at[1]], first)
		if err != nil {
			return Text{}, err
		}
		write(replacement)
		if max(value.Len(), shown.Len()) >= maxValue {
			return Text{}, errTooLong
		}
	}
	write(plain(template[copied:]))
	return Text{Value: value.String(), Shown: shown.String()}, nil
}

func (t *translation) replacementOf(reference string, first map[string]string) (Text, error) {
	if reference == "$$" {
		return plain("$"), nil
	}
	name := reference[len("$(") : len(reference)-len(")")]
	if value, isDefined := first[name]; isDefined {
		return plain(value), nil
	}
	if value, isDefined := t.variables[name]; isDefined {
		return value, nil
	}
	if t.unknown[name] {
		return Text{}, fmt.Errorf("it needs %s", name)
	}
	return plain(reference), nil
}
