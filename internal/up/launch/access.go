package launch

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

// This file is the command's way to the API server.

// emptyKubeconfig is for a command that has no cluster, so that it does not find one by itself.
const emptyKubeconfig = "apiVersion: v1\nkind: Config\n"

// access is how far that way is set up.
type access struct {
	isDryRun bool
	// gateway is nil while the command has the user's own credentials.
	gateway *gateway.Gateway
	// account is the pod's ServiceAccount. If the command cannot run as that, accountErr says why.
	account    *workload.Account
	accountErr error
	// kubeconfig is as last written. It is nil if the command has the same pod's credentials as whdev.
	kubeconfig []byte
}

func (l *Launch) kubeconfigPath() string { return l.options.Dir.CommandKubeconfig(l.options.RunID) }

func (l *Launch) openAccess(ctx context.Context) error {
	if l.pod != nil {
		l.access.account, l.access.accountErr = l.openAccount(ctx)
	}
	return l.updateAccess()
}

// openAccount tries a first token, since a proxy before the API server may take only its own.
// Its error completes "the ServiceAccount NAME ...".
func (l *Launch) openAccount(ctx context.Context) (*workload.Account, error) {
	of := l.pod.spec.Workload
	account := &workload.Account{Request: func(ctx context.Context, audience string) (string, error) {
		token, err := of.RequestToken(ctx, l.options.Cluster(), audience)
		l.options.Redactor.Keep(token)
		return token, err
	}}
	if _, err := account.Token(ctx, ""); err != nil {
		return nil, err
	}
	client, err := account.ClientLike(l.options.Cluster())
	if err != nil {
		return nil, fmt.Errorf("cannot be used: %w", err)
	}
	defer client.Close()
	if client.Ping(ctx) != nil {
		return nil, fmt.Errorf("has tokens that %s does not accept", client.Address())
	}
	return account, nil
}

// updateAccess gives the command one kubeconfig, which leads to the run's cluster whatever the
// user switches to meanwhile.
func (l *Launch) updateAccess() error {
	a := &l.access
	if l.options.Cluster() == nil {
		a.kubeconfig = []byte(emptyKubeconfig)
		return private.WriteFile(l.kubeconfigPath(), a.kubeconfig)
	}
	needsGateway := a.isDryRun || l.pod != nil || l.pauses()
	if needsGateway && a.gateway == nil {
		if err := l.startGateway(); err != nil {
			return err
		}
	}
	kubeconfig := l.options.Cluster().Kubeconfig
	if a.gateway != nil {
		kubeconfig = a.gateway.Kubeconfig
	}
	if kubeconfig == nil || bytes.Equal(kubeconfig, a.kubeconfig) {
		return nil
	}
	a.kubeconfig = kubeconfig
	return private.WriteFile(l.kubeconfigPath(), kubeconfig)
}

func (l *Launch) pauses() bool { return l.options.MayPause && l.options.Writes == "" }

// PauseWrites makes the command's writes dry runs until resume. It is for after Prepare.
func (l *Launch) PauseWrites() (resume func()) {
	if l == nil || !l.pauses() {
		return func() {}
	}
	return l.access.gateway.PauseWrites()
}

func (l *Launch) startGateway() (err error) {
	options := gateway.Options{
		CA:      l.options.CA,
		Cluster: l.options.Cluster,
		Writes:  gateway.Allow,
		Account: l.access.account,
	}
	if l.access.isDryRun {
		options.Writes = gateway.DryRun
	}
	if l.pod != nil {
		options.Namespace = l.pod.spec.Workload.Namespace
		options.Forbidden = l.forbiddenReporter()
	}
	l.access.gateway, err = gateway.Start(l.life, options)
	if err == nil {
		context.AfterFunc(l.life, l.access.gateway.Close)
	}
	return err
}

// accessEnv names the kubeconfig. With the token at its real path, it also opens the way that a pod has.
func (l *Launch) accessEnv() []string {
	if l.access.kubeconfig == nil {
		return nil
	}
	env := gateway.Environment(l.kubeconfigPath())
	if l.paths.hasServiceAccount() {
		address := l.access.gateway.Address
		env = append(env, "KUBERNETES_SERVICE_HOST="+address.IP.String(),
			"KUBERNETES_SERVICE_PORT="+strconv.Itoa(address.Port))
	}
	return env
}

// token is what the command finds in a token's file. Without a ServiceAccount, the
// gateway's own token still lets it reach the API server.
func (l *Launch) token(ctx context.Context, audience string) container.Token {
	a := l.access
	err := a.accountErr
	var value string
	switch {
	case a.account != nil:
		value, err = a.account.Token(ctx, audience)
	case audience == "":
		return container.Token{Value: a.gateway.Token}
	}
	if err != nil {
		err = fmt.Errorf("the ServiceAccount %s %w", l.pod.spec.Workload.ServiceAccount(), err)
	}
	return container.Token{Value: value, Err: err}
}
