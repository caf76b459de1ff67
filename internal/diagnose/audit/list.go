package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/match"
)

// lister reads the objects of an audit, in one goroutine.
type lister struct {
	*Auditor
	pages chan<- []object
	// labels are those of the namespaces. It is nil until a selector needs some.
	labels map[string]map[string]string
}

func (l *lister) listAll(ctx context.Context) {
	for _, k := range l.kinds {
		for _, namespace := range l.namespacesFor(k) {
			err := l.list(ctx, k, namespace)
			if ctx.Err() != nil {
				return
			}
			if err != nil {
				l.tally.gap(k.name(), "they could not all be listed: "+l.explain(err))
			}
		}
	}
}

// namespacesFor has "" for one list of the whole cluster.
func (l *lister) namespacesFor(k *kind) []string {
	isLimited := k.listed.Namespaced || l.scope.isNamed()
	if isLimited && l.scope.namespaces != nil {
		return l.scope.namespaces
	}
	return []string{""}
}

func (l *lister) explain(err error) string {
	switch {
	case apierrors.IsForbidden(err) && l.client.Config.Impersonate.UserName != "":
		return fmt.Sprintf("%v; to list as yourself and only claim to be that user, pass --claim-user", err)
	case apierrors.IsForbidden(err):
		return fmt.Sprintf("%v; ask for that permission, or narrow the audit with -n or --skip", err)
	}
	return fmt.Sprintf("%v; try again, or leave it out with --skip", err)
}

func (l *lister) list(ctx context.Context, k *kind, namespace string) error {
	if k.listed.IsNamespace() && namespace != "" {
		item, err := kube.Get[json.RawMessage](ctx, l.client, namespacePath(namespace))
		if err != nil {
			return err
		}
		return l.handOut(ctx, k, kube.Page{Items: []json.RawMessage{*item}})
	}
	return l.client.ListPages(ctx, k.listed.Path(namespace), func(page kube.Page) error {
		if page.IsNewer {
			l.tally.note("The list of " + k.name() + " outlasted its snapshot, and went on in a later one; " +
				"objects that were created meanwhile may be missing.")
		}
		return l.handOut(ctx, k, page)
	})
}

func (l *lister) handOut(ctx context.Context, k *kind, page kube.Page) error {
	hasSelector := func(s step) bool { return !match.SelectsAll(s.spec.NamespaceSelector) }
	needsLabels := k.listed.Namespaced && slices.ContainsFunc(k.steps(), hasSelector)
	objects := make([]object, len(page.Items))
	for i, item := range page.Items {
		head := headOf(item)
		objects[i] = object{kind: k, json: item, namespace: head.Namespace, name: head.Name}
		if !needsLabels {
			continue
		}
		labels, err := l.labelsOf(ctx, head.Namespace)
		if err != nil {
			return fmt.Errorf("a namespaceSelector needs the labels of namespace %s: %w", head.Namespace, err)
		}
		objects[i].namespaceLabels = labels
	}

	l.tally.listed(len(objects), page.Metadata.RemainingItemCount)
	select {
	case l.pages <- objects:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *lister) labelsOf(ctx context.Context, namespace string) (map[string]string, error) {
	if l.labels == nil {
		l.readAllLabels(ctx)
	}
	if labels, isKnown := l.labels[namespace]; isKnown {
		return labels, nil
	}
	found, err := kube.Get[metav1.PartialObjectMetadata](ctx, l.client, namespacePath(namespace))
	switch {
	case apierrors.IsNotFound(err): // it has just been deleted
		l.labels[namespace] = map[string]string{corev1.LabelMetadataName: namespace}
	case err != nil:
		return nil, err
	default:
		l.labels[namespace] = found.Labels
	}
	return l.labels[namespace], nil
}

// readAllLabels saves an audit of all namespaces a round trip for each.
func (l *lister) readAllLabels(ctx context.Context) {
	l.labels = map[string]map[string]string{}
	if l.scope.namespaces != nil {
		return
	}
	_ = l.client.ListPages(ctx, namespacePath(""), func(page kube.Page) error { // labelsOf asks for what is missing
		for _, item := range page.Items {
			head := headOf(item)
			l.labels[head.Name] = head.Labels
		}
		return nil
	})
}
