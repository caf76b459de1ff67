package kube

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const twoContexts = `
current-context: dev
contexts:
- {name: dev, context: {cluster: dev, user: me, namespace: mine}}
- {name: prod, context: {cluster: prod, user: robot}}
clusters:
- {name: dev, cluster: {server: "https://127.0.0.1:1"}}
- {name: prod, cluster: {server: "https://prod.test"}}
users:
- {name: me, user: {token: my-token}}
- {name: robot, user: {token: robots-token}}
`

func writeFile(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// inEmptyDir leaves a test with the given kubeconfig, and with no other way to a cluster.
func inEmptyDir(t *testing.T, kubeconfig string) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("KUBECONFIG", "own")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	writeFile(t, "own", kubeconfig)
}

func parseFlags(t *testing.T, flags string) (selection Selection) {
	t.Helper()
	if err := selection.FlagSet().Parse(strings.Fields(flags)); err != nil {
		t.Fatal(err)
	}
	return selection
}

func mustConnect(t *testing.T, selection Selection) *Client {
	t.Helper()
	client, err := Connect(selection)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// identity is where a client connects, and as whom.
func identity(config *rest.Config) string {
	as := config.Impersonate
	parts := []string{config.Host, config.BearerToken, as.UserName, as.UID, strings.Join(as.Groups, ",")}
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}

func TestFlagsHoldForWhdevAndItsCommand(t *testing.T) {
	tests := []struct{ kubeconfig, flags, want, context string }{
		{twoContexts, "", "https://127.0.0.1:1 my-token", "dev"},
		{twoContexts, "--context prod", "https://prod.test robots-token", "prod"},
		{twoContexts, "--cluster prod", "https://prod.test my-token", "https://prod.test"},
		{twoContexts, "--user robot", "https://127.0.0.1:1 robots-token", "dev"},
		{twoContexts, "-s https://other.test --token other", "https://other.test other", "https://other.test"},
		{twoContexts, "--as bob --as-uid 7 --as-group a --as-group b", "https://127.0.0.1:1 my-token bob 7 a,b", "dev"},
		{"", "--server https://other.test --token other", "https://other.test other", "https://other.test"},
	}
	for _, test := range tests {
		t.Run(test.flags, func(t *testing.T) {
			inEmptyDir(t, test.kubeconfig)
			client := mustConnect(t, parseFlags(t, test.flags))
			if got := identity(client.Config); got != test.want || client.ContextName() != test.context {
				t.Errorf("whdev has %q, in context %q", got, client.ContextName())
			}

			writeFile(t, "commands", string(client.Kubeconfig))
			if got := identity(mustConnect(t, Selection{Kubeconfig: "commands"}).Config); got != test.want {
				t.Errorf("the command has %q", got)
			}

			writeFile(t, "own", "")
			again, err := Pin{Selection: client.Selection, Kubeconfig: client.Kubeconfig}.connectAsPinned()
			if err != nil {
				t.Fatal(err)
			}
			if got := identity(
				again.Config,
			); got != test.want ||
				!reflect.DeepEqual(again.Selection, client.Selection) {
				t.Errorf("after a reconnect whdev has %q, and %+v", got, again.Selection)
			}
		})
	}
}

func TestTheCommandGetsNoOtherContextsCredentials(t *testing.T) {
	inEmptyDir(t, twoContexts)
	for _, flags := range []string{"", "--as bob"} {
		if kubeconfig := string(
			mustConnect(t, parseFlags(t, flags)).Kubeconfig,
		); strings.Contains(
			kubeconfig,
			"robot",
		) {
			t.Errorf("with %q it gets:\n%s", flags, kubeconfig)
		}
	}
}

func TestFilesOfFlagsAreFoundFromAnotherDirectory(t *testing.T) {
	inEmptyDir(t, twoContexts)
	overrides := parseFlags(t, "--certificate-authority ca --client-certificate crt --client-key key").configOverrides()
	user := overrides.AuthInfo
	for _, path := range []string{overrides.ClusterInfo.CertificateAuthority, user.ClientCertificate, user.ClientKey} {
		if !filepath.IsAbs(path) {
			t.Errorf("%q is relative", path)
		}
	}
}

func TestWithoutAKubeconfigNoServerIsGuessed(t *testing.T) {
	inEmptyDir(t, "")
	for _, flags := range []string{"", "--token a", "--as bob"} {
		if _, err := Connect(parseFlags(t, flags)); !errors.Is(err, ErrNoCluster) {
			t.Errorf("with %q: got %v", flags, err)
		}
	}
}

func TestPrintedFlagsHideTheToken(t *testing.T) {
	selection := parseFlags(t, "--context dev --token secret --as-group a --as-group b --insecure-skip-tls-verify")
	want := strings.Fields("--token TOKEN --as-group a --as-group b --context dev --insecure-skip-tls-verify")
	if got := selection.Flags(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if selection.IsZero() || selection.Overrides.Token != "secret" {
		t.Errorf("the selection is now %+v", selection)
	}
	if none := parseFlags(t, ""); !none.IsZero() || none.Flags() != nil {
		t.Errorf("no flags give %q", none.Flags())
	}
}

func TestAPasswordInAnAddressIsNotShown(t *testing.T) {
	inEmptyDir(t, "")
	selection := parseFlags(t, "--server https://me:hunter2@127.0.0.1:1")
	err := mustConnect(t, selection).Ping(t.Context())
	if shown := fmt.Sprint(err, selection.Flags()); err == nil || strings.Contains(shown, "hunter2") {
		t.Errorf("got %s", shown)
	}
}

// podLoader is what client-go's loader gives in a pod: a connection, and no kubeconfig.
type podLoader struct{}

func (podLoader) ConfigAccess() clientcmd.ConfigAccess { return nil }

func (podLoader) ClientConfig() (*rest.Config, error) {
	return &rest.Config{Host: "https://127.0.0.1:1"}, nil
}
func (podLoader) RawConfig() (clientcmdapi.Config, error) { return *clientcmdapi.NewConfig(), nil }
func (podLoader) Namespace() (string, bool, error)        { return "default", false, nil }

func TestInAPodNoFlagIsSilentlyIgnored(t *testing.T) {
	refusals := map[string]string{"": "", "--as bob": "cannot use --as", "--user a": "cannot use --user"}
	for flags, want := range refusals {
		_, err := connect(parseFlags(t, flags), podLoader{})
		checkRefusal(t, flags, err, want)
	}
}

func TestATokenOfTheCommandLineGoesToNoOtherServer(t *testing.T) {
	var requests atomic.Int64
	other := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer other.Close()
	for flags, want := range map[string]int64{"--token secret": 0, "": 1} {
		inEmptyDir(t, twoContexts)
		client := mustConnect(t, parseFlags(t, flags+" --insecure-skip-tls-verify"))
		pin := Pin{Selection: client.Selection, Kubeconfig: client.Kubeconfig, Path: "/api", UID: "first"}
		writeFile(t, "own", strings.Replace(twoContexts, "https://127.0.0.1:1", other.URL, 1))

		requests.Store(0)
		if _, err := pin.Connect(t.Context()); err == nil || requests.Load() != want {
			t.Errorf("with %q the other server got %d requests: %v", flags, requests.Load(), err)
		}
	}
}
