package gateway

import (
	"net/http"
	"net/url"
	"sync"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/workload"
)

// upstream is the way to the API server, as the user or as a ServiceAccount.
type upstream struct {
	client *kube.Client
	server *url.URL
	// upgradable is for exec and port-forward, which HTTP/2 cannot carry.
	upgradable http.RoundTripper
}

func newUpstream(user *kube.Client, account *workload.Account) (_ *upstream, err error) {
	u := &upstream{client: user}
	if account != nil {
		u.client, err = account.ClientLike(user)
		if err != nil {
			return nil, err
		}
	}
	u.server, err = url.Parse(u.client.API.Base)
	if err != nil {
		return nil, err
	}
	u.upgradable, err = kube.UpgradableTransport(u.client.Config)
	return u, err
}

func (u *upstream) transportFor(r *http.Request) http.RoundTripper {
	if r.Header.Get("Upgrade") != "" {
		return u.upgradable
	}
	return u.client.API.Client.Transport
}

// upstreams keeps the upstream that was made from the user's latest client.
type upstreams struct {
	mu      sync.Mutex
	user    *kube.Client
	current *upstream
}

func (u *upstreams) of(user *kube.Client, account *workload.Account) (*upstream, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.user == user {
		return u.current, nil
	}
	made, err := newUpstream(user, account)
	if err != nil {
		return nil, err
	}
	u.user = user
	u.current = made
	return made, nil
}
