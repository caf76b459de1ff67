package launch

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/local/reload"
)

// envFileHeader marks a file that whdev may replace.
const envFileHeader = "# Written by whdev up, and deleted when it ends. It may hold secrets.\n"

var (
	isShellName   = regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString
	needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]*$`).MatchString
)

// EnvFile is where an IDE finds the process's variables. It is empty without --workload.
func (l *Launch) EnvFile() string {
	switch {
	case !l.options.hasWorkload():
		return ""
	case l.options.EnvFile == "":
		return l.privatePath("env")
	}
	path, _ := filepath.Abs(l.options.EnvFile) // there is a working directory
	return path
}

func (l *Launch) writeEnvFile(env []string) error {
	variables := byName(slices.Concat(reload.Environment(l.options.CertDir, l.options.Target), env))
	for _, name := range l.pod.settings.Overruled {
		if _, isSet := variables[name]; !isSet {
			variables[name] = os.Getenv(name)
		}
	}
	// Whoever reads this file has no token at the real path.
	maps.Copy(variables, map[string]string{"KUBERNETES_SERVICE_HOST": "", "KUBERNETES_SERVICE_PORT": ""})
	text := envFileText(variables)
	if text == l.pod.envFile {
		return nil
	}

	path := l.EnvFile()
	if err := checkReplaceable(path); err != nil {
		return err
	}
	if l.pod.envFile == "" {
		l.options.Watchdog.Temporary(path)
		l.cleanup.Push(func() { _ = os.Remove(path) }) // the watchdog tries too
	}
	l.pod.envFile = text
	return private.WriteFile(path, []byte(text))
}

// checkReplaceable keeps whdev from a file of the user's own, such as a project's .env.
func checkReplaceable(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.Mode().IsRegular() && beginsWith(path, envFileHeader) {
		return nil
	}
	return fmt.Errorf("--env-file %s exists, and whdev did not write it; name another file", path)
}

func beginsWith(path, header string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	first := make([]byte, len(header))
	_, err = io.ReadFull(file, first)
	return err == nil && string(first) == header
}

// envFileText is read alike by a shell and by the dotenv libraries.
func envFileText(variables map[string]string) string {
	var text strings.Builder
	text.WriteString(envFileHeader)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if isShellName(name) {
			fmt.Fprintf(&text, "%s=%s\n", name, quoteForEnvFile(variables[name]))
		} else {
			fmt.Fprintf(&text, "# %q is left out, since a shell would run it.\n", name)
		}
	}
	return text.String()
}

func quoteForEnvFile(value string) string {
	switch {
	case needsNoQuotes(value):
		return value
	case !strings.Contains(value, "'"):
		return "'" + value + "'"
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(value) + `"`
}
