package forward

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strconv"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// Target is a value of --forward.
type Target struct {
	// Namespace is empty where the user left it open.
	Namespace, Name string
	Port            intstr.IntOrString
	// LocalPort is 0 where the user left it open.
	LocalPort int32
}

var targetForm = regexp.MustCompile(
	`^(?:svc|services?)/(?:([a-z0-9-]+)/)?([a-z0-9-]+):(?:([1-9]\d{0,4}):)?([a-z0-9-]{1,63})$`)

// ParseTarget reads svc/[NAMESPACE/]NAME:[LOCAL_PORT:]PORT. The two ports are in kubectl's order.
func ParseTarget(text string) (Target, error) {
	parts := targetForm.FindStringSubmatch(text)
	if parts == nil {
		return Target{}, fmt.Errorf("--forward %q: write svc/NAME:PORT, svc/NAMESPACE/NAME:PORT "+
			"or svc/NAME:LOCAL_PORT:PORT", text)
	}
	local, err := strconv.ParseUint(cmp.Or(parts[3], "0"), 10, 16)
	if err != nil {
		return Target{}, fmt.Errorf("--forward %q: the local port must be from 1 to 65535", text)
	}
	return Target{Namespace: parts[1], Name: parts[2], Port: intstr.Parse(parts[4]), LocalPort: int32(local)}, nil
}

// String names the Service and its port.
func (t Target) String() string {
	return path.Join("svc", t.Namespace, t.Name) + ":" + t.Port.String()
}
