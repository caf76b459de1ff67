package apiserver

import (
	"os"
	"path/filepath"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

const everything = `apiGroups: ["*"], resources: ["*"], verbs: ["*"]`

// TestServerAndTokenNeedNoKubeconfig follows the flags into a rebuild and into the watchdog.
func TestServerAndTokenNeedNoKubeconfig(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	account := "system:serviceaccount:" + u.Namespace + ":default"
	u.Install(h.Permit(account, everything))
	token, err := u.Admin.CoreV1().ServiceAccounts(u.Namespace).
		CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	u.Must(err)
	u.Write("ca.crt", string(u.Admin.Config.CAData))
	u.Must(os.Remove(u.Kubeconfig))

	flags := []string{"--server", u.Admin.Config.Host, "--certificate-authority", "ca.crt"}
	flags = append(flags, "--token", token.Status.Token)
	status := append([]string{"status"}, flags...)
	u.Eventually("the account has its permissions", func() error {
		return h.Has(u.Run(h.AnyStatus, status...).All(), "No runs")
	})
	up := u.Up(append(flags, "-n", u.Namespace, "--mutate", "configmaps=/mutate", "--to", u.Labeller("me"))...)
	u.Equal(u.Try(h.ConfigMap("a")).Label("by"), "me")
	u.Contains(u.Run(0, status...).Stdout, account)

	u.Accepted(u.Delete(h.Mutating + "/" + names.CopyName("mutate", up.Ready.Run)))
	up.AwaitReady()
	u.Equal(u.Try(h.ConfigMap("b")).Label("by"), "me")

	up.Kill()
	u.Eventually("the watchdog cleans up", u.Leftovers)
	u.Contains(up.Output(), "--token TOKEN")
	u.Lacks(up.Output()+debugLog(u, up), token.Status.Token)
}

func TestAsImpersonatesWhdevAndItsCommand(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	flags := []string{"--as", "alice", "--mutate", "pods=/mutate"}
	u.Contains(u.UpFails(append(flags, "--to", u.FreePort())...), "alice lacks these permissions")

	u.Install(h.Permit("alice", everything))
	u.Eventually("alice has her permissions", func() error {
		return h.Has(u.Run(h.AnyStatus, "status", "--as", "alice").All(), "No runs")
	})
	u.Example("python")
	// Behind the gateway, the command cannot choose to be someone else.
	for writes, chosen := range map[string]string{"allow": "", "dry-run": "bob"} {
		up := u.Up(append(flags, "--writes", writes, "--to", u.FreePort())...)
		u.Contains(up.Output(), "as alice", "alice's for cluster-scoped objects", "kubectl --as alice")

		kubeconfig := u.State.CommandKubeconfig(up.Ready.Run)
		commands, err := kube.Connect(kube.Selection{Kubeconfig: kubeconfig, Overrides: kube.Overrides{As: chosen}})
		u.Must(err)
		user, err := commands.WhoAmI(t.Context())
		u.Must(err)
		u.Equal(user.Username, "alice")
		up.Stop()
	}
}

func debugLog(u *h.User, up *h.Up) string {
	u.Helper()
	text, err := os.ReadFile(filepath.Join(u.State.Run(up.Ready.Run), "debug.log"))
	u.Must(err)
	return string(text)
}
