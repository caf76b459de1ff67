package gateway

import "errors"

// Writes is what a local process may do to the cluster. It is the value of the flag --writes.
type Writes string

// The choices. The zero value leaves it to the command.
const (
	Allow  Writes = "allow"
	DryRun Writes = "dry-run"
)

func (w *Writes) String() string { return string(*w) }

// Type names the flag's value in the help.
func (w *Writes) Type() string { return "mode" }

// Set reads the flag.
func (w *Writes) Set(value string) error {
	if Writes(value) != Allow && Writes(value) != DryRun {
		return errors.New("write allow or dry-run")
	}
	*w = Writes(value)
	return nil
}

// Environment makes one kubeconfig a process's way to a cluster. It also closes
// the way that a pod has, for a whdev that runs in one.
func Environment(kubeconfig string) []string {
	return []string{
		"KUBECONFIG=" + kubeconfig,
		"KUBERNETES_SERVICE_HOST=",
		"KUBERNETES_SERVICE_PORT=",
		"KUBERNETES_MASTER=",
	}
}
