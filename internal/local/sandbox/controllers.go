package sandbox

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// This file stands in for three controllers of kube-controller-manager, without which pods are refused
// and roles lack their rules. So they work where that program is missing, and before it has started.

const (
	defaultServiceAccount = "default"
	rootCAConfigMap       = "kube-root-ca.crt"

	// A write that a webhook refuses is tried again, after a pause that doubles from the first to the longest.
	firstRetry   = 100 * time.Millisecond
	longestRetry = 15 * time.Second
	writeTimeout = time.Minute
)

// reconcile puts right what belongs to a name.
type reconcile func(ctx context.Context, name string) error

// startOwnControllers returns once the default namespace has its objects.
func startOwnControllers(ctx context.Context, config *rest.Config) error {
	admin, adminErr := kubernetes.NewForConfig(config)
	accounts, accountsErr := clientOf("service-account-controller", config)
	publisher, publisherErr := clientOf("root-ca-cert-publisher", config)
	aggregator, aggregatorErr := clientOf("clusterrole-aggregation-controller", config)
	if err := errors.Join(adminErr, accountsErr, publisherErr, aggregatorErr); err != nil {
		return err
	}

	keepInNamespaces(ctx, admin, "serviceaccounts", &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: defaultServiceAccount},
	}, accounts)
	keepInNamespaces(ctx, admin, "configmaps", &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: rootCAConfigMap},
		Data:       map[string]string{corev1.ServiceAccountRootCAKey: string(config.CAData)},
	}, publisher)

	aggregateAll := startQueue(ctx, func(ctx context.Context, _ string) error { return aggregate(ctx, aggregator) })
	roles := cache.NewListWatchFromClient(admin.RbacV1().RESTClient(), "clusterroles", "", fields.Everything())
	watch(ctx, roles, &rbacv1.ClusterRole{}, func(cache.ObjectName) { aggregateAll("") })
	return nil
}

// clientOf has the name and the permissions that a controller has in a real cluster.
func clientOf(controller string, config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.Impersonate.UserName = serviceaccount.MakeUsername(metav1.NamespaceSystem, controller)
	return kubernetes.NewForConfig(config)
}

type object interface {
	runtime.Object
	metav1.Object
}

// keepInNamespaces has writer create an object of the core group in each namespace, and again if it is deleted.
func keepInNamespaces(ctx context.Context, admin kubernetes.Interface, resource string, wanted object,
	writer kubernetes.Interface,
) {
	core := admin.CoreV1().RESTClient()
	ensure := func(ctx context.Context, namespace string) error {
		// A create that is bound to fail would still call the user's webhook.
		err := core.Get().Namespace(namespace).Resource(resource).Name(wanted.GetName()).Do(ctx).Error()
		if !apierrors.IsNotFound(err) {
			return err
		}
		create := writer.CoreV1().RESTClient().Post().Namespace(namespace).Resource(resource)
		err = create.Body(wanted.DeepCopyObject()).Do(ctx).Error()
		isNamespaceGone := apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
		if isNamespaceGone || apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	_ = ensure(ctx, metav1.NamespaceDefault) // the queue tries again

	enqueue := startQueue(ctx, ensure)
	namespaces := cache.NewListWatchFromClient(core, "namespaces", "", fields.Everything())
	watch(ctx, namespaces, &corev1.Namespace{}, func(changed cache.ObjectName) { enqueue(changed.Name) })
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, wanted.GetName())
	copies := cache.NewListWatchFromClient(core, resource, metav1.NamespaceAll, byName)
	watch(ctx, copies, wanted, func(changed cache.ObjectName) { enqueue(changed.Namespace) })
}

// watch reports each object that is there, changes or goes, until ctx ends.
func watch(ctx context.Context, source cache.ListerWatcher, kind runtime.Object, changed func(cache.ObjectName)) {
	report := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			changed(name)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    report,
			UpdateFunc: func(_, object any) { report(object) },
			DeleteFunc: report,
		},
	})
	go informer.RunWithContext(ctx)
}

// startQueue reconciles each name that is enqueued until that succeeds, or ctx ends.
func startQueue(ctx context.Context, step reconcile) (enqueue func(name string)) {
	pauses := workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, longestRetry)
	queue := workqueue.NewTypedRateLimitingQueue(pauses)
	context.AfterFunc(ctx, queue.ShutDown)
	go func() {
		for {
			name, isShutDown := queue.Get()
			if isShutDown {
				return
			}
			bounded, cancel := context.WithTimeout(ctx, writeTimeout)
			if step(bounded, name) == nil {
				queue.Forget(name)
			} else {
				queue.AddRateLimited(name)
			}
			cancel()
			queue.Done(name)
		}
	}()
	return queue.Add
}
