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

	"github.com/whdev/whdev/internal/kube/names"
)

const identityTimeout = 5 * time.Second

// ErrClusterReplaced reports that a pinned cluster's own address leads to another cluster.
var ErrClusterReplaced = errors.New("another cluster has taken the place of the run's")

// Pin identifies one cluster, and can connect to it whatever becomes of the kubeconfig.
// A context's name would not do: it is the same for every cluster that kind makes.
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
func (c *Client) Pin(ctx context.Context) (Pin, error) {
	lastingObjects := []string{
		"/api/v1/namespaces/kube-system",
		// This one is for a user who may not read namespaces. Every run reads ClusterRoles.
		names.ClusterRolesPath + "/system:basic-user",
	}
	var err error
	for _, path := range lastingObjects {
		pin := Pin{Selection: c.Selection, Namespace: c.Namespace, Kubeconfig: c.Kubeconfig, Path: path}
		pin.UID, err = c.uidAt(ctx, path)
		if err == nil {
			return pin, nil
		}
	}
	return Pin{}, fmt.Errorf("telling this cluster from others: %w; "+
		"whdev must be able to get the namespace kube-system", err)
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
		return fmt.Errorf("%w, at %s", ErrClusterReplaced, client.Address())
	}
	return nil
}

// Connect returns a new client for the pinned cluster. Where the pinned kubeconfig no longer
// works, it tries the user's own again, which may have new credentials or a new address.
func (p Pin) Connect(ctx context.Context) (*Client, error) {
	pinned, pinnedErr := p.connectAsPinned()
	if pinnedErr == nil {
		pinnedErr = p.adopt(ctx, pinned)
	}
	if pinnedErr == nil {
		return pinned, nil
	}

	current, err := Connect(p.Selection)
	if err != nil || bytes.Equal(current.Kubeconfig, p.Kubeconfig) {
		return nil, pinnedErr
	}
	isSameAddress := pinned != nil && pinned.Config.Host == current.Config.Host
	if p.Selection.HasCredentials() && !isSameAddress {
		return nil, pinnedErr // asking that server who it is would give it those credentials
	}
	err = p.adopt(ctx, current)
	switch {
	case err == nil:
		return current, nil
	case !errors.Is(err, ErrClusterReplaced):
		return nil, pinnedErr
	case isSameAddress:
		return nil, err // the pinned kubeconfig failed on the new cluster's certificate
	}
	return nil, fmt.Errorf("%w; context %q now leads to another cluster, which this run does not enter: "+
		"start whdev again to use that one", pinnedErr, p.Selection.Context)
}

// connectAsPinned uses the kubeconfig that last worked, whatever the user's files say now.
func (p Pin) connectAsPinned() (*Client, error) {
	if p.Kubeconfig == nil {
		return Connect(p.Selection)
	}
	loader, err := clientcmd.NewClientConfigFromBytes(p.Kubeconfig)
	if err != nil {
		return nil, err
	}
	return connect(p.Selection, loader)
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
