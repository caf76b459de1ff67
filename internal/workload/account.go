package workload

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/whdev/whdev/internal/kube"
)

// tokenLifetime is the shortest that an API server grants, since a token cannot be taken back when the run ends.
const tokenLifetime = 10 * time.Minute

// ErrNoAccount reports a ServiceAccount that does not exist.
var ErrNoAccount = errors.New("is not in the cluster")

// Account keeps tokens for one ServiceAccount. It may be used concurrently.
type Account struct {
	// Request asks for a token. The empty audience is the API server.
	Request func(ctx context.Context, audience string) (string, error)

	mu      sync.Mutex
	current map[string]token
	// issued has the hashes of all tokens that were for the API server.
	issued sets.Set[[sha256.Size]byte]
}

type token struct {
	value            string
	renewAt, expires time.Time
}

// Token returns one that has half its lifetime left. While no new one can be had, the old one serves
// until it expires.
func (a *Account) Token(ctx context.Context, audience string) (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now().Round(0) // the wall clock, which goes on while a laptop sleeps
	held := a.current[audience]
	if now.Before(held.renewAt) {
		return held.value, nil
	}
	fresh, err := a.Request(ctx, audience)
	if err != nil && now.Before(held.expires) {
		return held.value, nil
	}
	if err != nil {
		return "", err
	}

	if a.current == nil {
		a.current = map[string]token{}
		a.issued = sets.New[[sha256.Size]byte]()
	}
	a.current[audience] = token{value: fresh, renewAt: now.Add(tokenLifetime / 2), expires: now.Add(tokenLifetime)}
	if audience == "" {
		a.issued.Insert(sha256.Sum256([]byte(fresh)))
	}
	return fresh, nil
}

// ClientLike returns a client for the same cluster as the user's, which acts as the ServiceAccount.
func (a *Account) ClientLike(user *kube.Client) (*kube.Client, error) {
	return user.As(func(ctx context.Context) (string, error) { return a.Token(ctx, "") })
}

// Forget drops the tokens, as when their ServiceAccount has been replaced.
func (a *Account) Forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.current)
}

// HasIssued reports whether Token has ever returned this one for the API server.
func (a *Account) HasIssued(token string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.issued.Has(sha256.Sum256([]byte(token)))
}

// RequestToken asks the API server for a token of the workload's ServiceAccount.
// Its error completes "the ServiceAccount NAME ...".
func (w Workload) RequestToken(ctx context.Context, client *kube.Client, audience string) (string, error) {
	wanted := &authenticationv1.TokenRequest{}
	wanted.Spec.ExpirationSeconds = new(int64(tokenLifetime.Seconds()))
	if audience != "" {
		wanted.Spec.Audiences = []string{audience}
	}
	request := client.Request(http.MethodPost, "/api/v1").
		Namespace(w.Namespace).Resource("serviceaccounts").Name(w.ServiceAccount()).SubResource("token")
	granted, err := kube.Send(ctx, request, wanted)
	switch {
	case apierrors.IsNotFound(err):
		return "", ErrNoAccount
	case apierrors.IsForbidden(err):
		return "", fmt.Errorf("gives you no token: that takes create on serviceaccounts/token in %s", w.Namespace)
	case err != nil:
		return "", fmt.Errorf("gives no token: %w", err)
	}
	return granted.Status.Token, nil
}
