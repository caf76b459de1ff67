package analyze

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// ConventionalPath is where controller-runtime serves a webhook for a kind.
func ConventionalPath(hook proxy.HookType, kind metav1.GroupVersionKind) string {
	if hook == proxy.Conversion {
		return "/convert"
	}
	group := strings.ReplaceAll(kind.Group, ".", "-")
	return "/" + verb(hook) + "-" + group + "-" + kind.Version + "-" + strings.ToLower(kind.Kind)
}

func verb(hook proxy.HookType) string {
	return map[proxy.HookType]string{
		proxy.Mutating: "mutate", proxy.Validating: "validate", proxy.Conversion: "convert",
	}[hook]
}

// LikelyPaths are where a server that has no hook.Path may have its handler.
func LikelyPaths(hook proxy.Hook, review *webhook.Review) []string {
	plain := "/" + verb(hook.Type)
	candidates := []string{
		ConventionalPath(hook.Type, review.ObjectKind),
		hook.Path + "/",
		plain,
		plain + "-" + review.Resource.Resource,
		plain + "/" + review.Resource.Resource,
		"/",
	}

	var paths []string
	for _, path := range candidates {
		if path != hook.Path && path != "//" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (c *call) notFound() findings.Finding {
	f := findings.New(findings.Error, findings.WrongPath404, "the webhook has no handler at %s", c.Hook.Path).
		Because("%s answered HTTP 404", c.Address)
	conventional := ConventionalPath(c.Hook.Type, c.Review.ObjectKind)
	switch {
	case c.WorkingPath == c.Hook.Path+"/":
		return f.Try("it answers at %s, but the API server drops a trailing slash: serve the path without it",
			c.WorkingPath)
	case c.WorkingPath != "":
		return f.Try("it answers at %s: configure that path", c.WorkingPath)
	case conventional != c.Hook.Path:
		return f.Try("make the configured path and the server's route agree; controller-runtime would serve %s",
			conventional)
	}
	return f.Try("register the webhook with the manager (SetupWebhookWithManager), " +
		"and check that ENABLE_WEBHOOKS is not false")
}
