package container

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// This file tells a program from its arguments.

var (
	isInterpreter  = regexp.MustCompile(`^(python[\d.]*|node|bun|ruby|perl|php|java|dotnet|(ba|a)?sh)$`).MatchString
	isInlineScript = regexp.MustCompile(`^-[a-z]{0,3}c$|^-e$`).MatchString
	// isWrapper matches the programs that run the rest of their command line.
	isWrapper = regexp.MustCompile(`^(env|tini|dumb-init|go-runner)$`).MatchString
	// isTaskRunner matches those whose arguments are their own, and not the webhook's.
	isTaskRunner = regexp.MustCompile(`^(make|just|task|air|npm|yarn|pnpm|mvnw?|gradlew?|cargo|go|dlv)$`).MatchString
)

func programName(word string) string {
	return strings.TrimSuffix(path.Base(strings.ReplaceAll(word, `\`, "/")), ".exe")
}

// ArgumentsIn returns what a command line passes to its program, which for an interpreter is the
// script. It is false where more arguments would not reach that program.
func ArgumentsIn(command []string) (args []string, isKnown bool) {
	if len(command) == 0 {
		return nil, true
	}
	program, rest := programName(command[0]), command[1:]
	switch {
	case isWrapper(program):
		for len(rest) > 0 && isWrappersOwn(rest[0]) {
			rest = rest[1:]
		}
		return ArgumentsIn(rest)
	case isTaskRunner(program):
		dashes := slices.Index(rest, "--") // as in cargo run -- and npm start --
		return rest[dashes+1:], dashes >= 0
	case isInterpreter(program):
		return afterScript(rest)
	}
	return rest, true
}

func isWrappersOwn(word string) bool { return isFlag(word) || strings.Contains(word, "=") }

// afterScript passes over an interpreter's options, and the script, module or class.
func afterScript(words []string) (args []string, isKnown bool) {
	takesValue := []string{"-cp", "-classpath", "--class-path", "-r", "--require", "--import", "-X", "-W"}
	for at := 0; at < len(words); at++ {
		word := words[at]
		switch {
		case isInlineScript(word):
			return nil, false
		case slices.Contains(takesValue, word):
			at++
		case !isFlag(word):
			return words[at+1:], true
		}
	}
	return nil, false
}

// arguments are those that the container's program gets. Without a command the image has the
// program, unless the arguments begin with one.
func (s Spec) arguments() (args []string, isKnown bool) {
	command, args := s.Container.Command, s.Container.Args
	if len(command) == 0 && len(args) > 0 && !looksLikeProgram(args[0]) {
		return args, true
	}
	return ArgumentsIn(slices.Concat(command, args))
}

// looksLikeProgram tells /manager and python from a subcommand, a flag or /etc/app/config.yaml.
func looksLikeProgram(word string) bool {
	isPath := strings.HasPrefix(word, "/") || strings.HasPrefix(word, "./")
	hasProgramsEnding := slices.Contains([]string{"", ".sh", ".py", ".js"}, path.Ext(word))
	isProgramsPath := isPath && hasProgramsEnding
	return isProgramsPath || isInterpreter(word) || isWrapper(word)
}
