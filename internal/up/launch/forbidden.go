package launch

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/workload"
)

// kubebuilderProject is the file by which kubebuilder knows its project.
const kubebuilderProject = "PROJECT"

// forbiddenReporter may be called from any goroutine.
func (l *Launch) forbiddenReporter() func(kube.Permission) {
	of := l.pod.spec.Workload
	return func(missing kube.Permission) {
		l.options.Console.FindingOnce(forbiddenFinding(of, missing, exists(kubebuilderProject), l.options.Sandbox))
	}
}

func forbiddenFinding(of workload.Workload, missing kube.Permission, hasMarkers, inSandbox bool) findings.Finding {
	resource := strings.TrimSuffix(missing.Resource+"."+missing.Group, ".")
	place, role := "cluster-wide", "a ClusterRole"
	if missing.Namespace != "" {
		place = "in the namespace " + missing.Namespace
		role = "a role"
	}
	takesEffect := "apply that"
	if inSandbox {
		takesEffect = "save the input"
	}

	fix := fmt.Sprintf("add this rule to %s that it is bound to, and %s:\n- %s", role, takesEffect, missing.Rule())
	if hasMarkers {
		fix += fmt.Sprintf("\nwith kubebuilder, add this marker and run make manifests:\n"+
			"// +kubebuilder:rbac:groups=%s,resources=%s,verbs=%s",
			cmp.Or(missing.Group, `""`), missing.Resource, strings.Join(missing.Verbs, ";"))
	}
	return findings.New(findings.Error, findings.Forbidden, "the ServiceAccount %s/%s may not %s %s %s",
		of.Namespace, of.ServiceAccount(), strings.Join(missing.Verbs, " or "), resource, place).
		Because("the API server refused the command's request, as it would the pod's").
		Try("%s", fix)
}
