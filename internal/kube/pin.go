package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
)

const identityTimeout = 5 * time.Second

// ErrClusterReplaced reports that a pinned cluster's own address leads to another cluster.
var ErrClusterReplaced = errors.New("another cluster has taken the place of the run's")

// Pin leads back to one cluster, whatever becomes of the kubeconfig. A
// context's name does not: it is the same for every cluster that kind makes.
type Pin struct {
	Selection Selection
	Namespace string
	// Kubeconfig is the last one that led to the cluster.
	Kubeconfig []byte
	// Path is that of an object which lasts as long as the cluster, and UID is that object's.
	Path string
	UID  types.UID
}

// Pin reads the cluster's identity.
func (c *Client) Pin(ctx context.Context) (pin Pin, err error) {
	pin = Pin{Selection: c.Selection, Namespace: c.Namespace, Kubeconfig: c.Kubeconfig}
	// The second is for a user who may not read namespaces. Every run reads ClusterRoles.
	for _, pin.Path = range []string{"/api/v1/namespaces/kube-system", "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:basic-user"} {
		if pin.UID, err = c.uidAt(ctx, pin.Path); err == nil {
			return pin, nil
		}
	}
	return Pin{}, fmt.Errorf("telling this cluster from others: %w; whdev must be able to get the namespace kube-system", err)
}

func (c *Client) uidAt(ctx context.Context, path string) (types.UID, error) {
	object, err := Get[metav1.PartialObjectMetadata](ctx, c, path)
	if err != nil {
		return "", err
	}
	return object.UID, nil
}

// Verify fails unless the client talks to the pinned cluster.
func (p Pin) Verify(ctx context.Context, client *Client) error {
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	uid, err := client.uidAt(ctx, p.Path)
	if err != nil {
		return client.explainContact(err)
	}
	if uid != p.UID {
		return fmt.Errorf("%w, at %s", ErrClusterReplaced, client.Config.Host)
	}
	return nil
}

// Connect returns a new client for the pinned cluster. Where the pinned
// kubeconfig no longer works, it tries the user's own again, which may have
// new credentials or a new address.
func (p Pin) Connect(ctx context.Context) (*Client, error) {
	loader := p.Selection.Loader()
	if p.Kubeconfig != nil {
		var err error
		if loader, err = clientcmd.NewClientConfigFromBytes(p.Kubeconfig); err != nil {
			return nil, err
		}
	}
	pinned, err := connect(p.Selection, loader)
	if err == nil {
		err = p.adopt(ctx, pinned)
	}
	if err == nil {
		return pinned, nil
	}
	current, currentErr := Connect(p.Selection)
	if currentErr != nil || bytes.Equal(current.Kubeconfig, p.Kubeconfig) {
		return nil, err
	}
	currentErr = p.adopt(ctx, current)
	sameAddress := pinned != nil && pinned.Config.Host == current.Config.Host
	switch {
	case currentErr == nil:
		return current, nil
	case errors.Is(currentErr, ErrClusterReplaced) && sameAddress:
		return nil, currentErr // the pinned kubeconfig failed on the new cluster's certificate
	case errors.Is(currentErr, ErrClusterReplaced):
		return nil, fmt.Errorf("%w; context %q now leads to another cluster, which this run does not enter: start whdev again to use that one",
			err, p.Selection.Context)
	}
	return nil, err
}

// adopt gives a verified client the pinned namespace, and closes any other.
func (p Pin) adopt(ctx context.Context, client *Client) error {
	if err := p.Verify(ctx, client); err != nil {
		client.Close()
		return err
	}
	client.Namespace = p.Namespace
	return nil
}
