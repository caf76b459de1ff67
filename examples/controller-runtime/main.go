// Command controller-runtime defaults, validates and converts Widgets.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type rules struct{}

func (rules) Default(_ context.Context, w *Widget) error {
	if w.Spec.Colour == "" {
		w.Spec.Colour = "grey"
	}
	return nil
}

func (rules) ValidateCreate(_ context.Context, w *Widget) (admission.Warnings, error) {
	if w.Spec.Replicas > 10 {
		return nil, errors.New("a widget has at most 10 replicas")
	}
	return nil, nil
}

func (r rules) ValidateUpdate(ctx context.Context, _, w *Widget) (admission.Warnings, error) {
	return r.ValidateCreate(ctx, w)
}

func (rules) ValidateDelete(context.Context, *Widget) (admission.Warnings, error) { return nil, nil }

func main() {
	ctrl.SetLogger(zap.New())
	scheme := runtime.NewScheme()
	v1 := schema.GroupVersion{Group: "example.com", Version: "v1"}
	v2 := schema.GroupVersion{Group: "example.com", Version: "v2"}
	scheme.AddKnownTypeWithName(v1.WithKind("Widget"), &OldWidget{})
	scheme.AddKnownTypeWithName(v2.WithKind("Widget"), &Widget{})

	port, _ := strconv.Atoi(os.Getenv("WHDEV_PORT")) // without it, and without a directory, the defaults apply
	server := webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: port, CertDir: os.Getenv("WHDEV_CERT_DIR")})
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Scheme:        scheme,
		Metrics:       metrics.Options{BindAddress: "0"},
		WebhookServer: server,
	})
	if err != nil {
		log.Fatal(err)
	}
	// This also serves /convert, since the two types convert to each other.
	webhooks := ctrl.NewWebhookManagedBy(manager, &Widget{}).WithDefaulter(rules{}).WithValidator(rules{})
	if err := webhooks.Complete(); err != nil {
		log.Fatal(err)
	}
	if err := manager.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
