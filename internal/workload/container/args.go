package container

import (
	"errors"
	"slices"
	"strings"
)

// option is a flag with its value, or an argument that is no flag.
type option struct {
	// name is without its dashes. It is empty for an argument that is no flag.
	name string
	// flag is what comes before the value: "--name", "--name=" or nothing.
	flag string
	// value is nil for a flag without one.
	value *string
}

// optionsIn takes a word after a flag for its value, unless the flag is a switch that whdev knows.
func optionsIn(args []string) (options []option) {
	for at := 0; at < len(args); at++ {
		arg := args[at]
		if !isFlag(arg) {
			options = append(options, option{value: &arg})
			continue
		}
		flag, value, hasValue := strings.Cut(arg, "=")
		o := option{name: strings.TrimLeft(flag, "-"), flag: flag}
		valueFollows := at+1 < len(args) && o.mayTake(args[at+1])
		switch {
		case hasValue:
			o.flag += "="
			o.value = &value
		case valueFollows:
			at++
			o.value = &args[at]
		}
		options = append(options, o)
	}
	return options
}

func isFlag(arg string) bool { return len(arg) > 1 && arg[0] == '-' }

func isBoolean(word string) bool { return word == "true" || word == "false" }

func (o option) mayTake(word string) bool {
	if electsLeader(o.name) {
		return isBoolean(word)
	}
	return !isFlag(word)
}

// without is what stays of the pod's option when the user gives one of its name. The word after
// a flag stays, as an argument of its own, if the user's value shows that flag to be a switch.
func (o option) without(users option) (rest option, stays bool) {
	isSwitch := users.value == nil || isBoolean(*users.value)
	wordFollows := o.value != nil && !strings.HasSuffix(o.flag, "=") && !isBoolean(*o.value)
	return option{value: o.value}, isSwitch && wordFollows
}

func electsLeader(flag string) bool {
	return slices.Contains([]string{"leader-elect", "leader-election", "enable-leader-election"}, flag)
}

// asksForClientCertificate knows the flags of cert-manager and Gatekeeper.
func asksForClientCertificate(flag string) bool {
	return slices.Contains([]string{
		"enable-client-verification", "client-ca-path", "client-subject-names", "client-cert-name",
	}, flag)
}

func (o option) hasNameOf(other option) bool { return o.name != "" && o.name == other.name }

func (o option) isOff() bool { return o.value != nil && *o.value == "false" }

// label names the option in the receipt.
func (o option) label() string {
	if o.name == "" {
		return "the argument " + *o.value
	}
	return strings.TrimSuffix(o.flag, "=")
}

// addArgs takes the pod's arguments, and then the user's. A flag of the user's replaces the pod's.
func (t *translation) addArgs() {
	users := optionsIn(t.local.Args)
	for _, o := range optionsIn(t.podArgs()) {
		stays := true
		if at := slices.IndexFunc(users, o.hasNameOf); at >= 0 {
			o, stays = o.without(users[at])
		}
		if !stays {
			continue
		}
		if err := t.addPodOption(o); err != nil {
			t.leaveOut(o.label(), "%v", err)
		}
	}
	for _, o := range users {
		if err := t.addOption(o, t.local.Own); err != nil {
			t.leaveOut(o.label(), "%v", err)
		}
	}
}

// podArgs are those that follow the program in the container's command line.
func (t *translation) podArgs() []string {
	args, isKnown := t.spec.arguments()
	switch {
	case !isKnown:
		t.leaveOut("the pod's arguments", "it starts through a script or a task runner; pass them with --arg")
		return nil
	case !t.local.TakesPodArgs && len(args) > 0:
		t.leaveOut("the pod's arguments", "the command has its own; --arg adds to the pod's, if it has none")
		return nil
	}
	return args
}

func (t *translation) addPodOption(o option) error {
	joinsElection := electsLeader(o.name) && !o.isOff()
	switch {
	case joinsElection && !t.local.HasRealToken:
		return errors.New("leader election needs the pod's namespace file")
	case joinsElection && !t.local.IsDryRun:
		return errors.New("leader election would make the controllers wait for their Lease after each reload")
	case asksForClientCertificate(o.name):
		return errors.New("whdev shows no client certificate")
	}
	return t.addOption(o, nil)
}

func (t *translation) addOption(o option, own map[string]string) error {
	if o.value == nil {
		t.Args = append(t.Args, plain(o.flag))
		return nil
	}
	value, err := t.expand(*o.value, own)
	if err != nil {
		return err
	}
	if mountPath, namesMissing := t.missingMountIn(value.Value); namesMissing {
		return errors.New("it names " + mountPath)
	}
	if err := checkVariable("argument", value.Value); err != nil {
		return err
	}

	value = t.localize(o.name, value)
	switch {
	case strings.HasSuffix(o.flag, "="):
		t.Args = append(t.Args, Text{Value: o.flag + value.Value, Shown: o.flag + value.Shown})
	case o.flag == "":
		t.Args = append(t.Args, value)
	default:
		t.Args = append(t.Args, plain(o.flag), value)
	}
	return nil
}

// FlagNames are those of the container's flags, without their dashes.
func (s Spec) FlagNames() (names []string) {
	args, _ := s.arguments()
	for _, o := range optionsIn(args) {
		if o.name != "" {
			names = append(names, o.name)
		}
	}
	return names
}
