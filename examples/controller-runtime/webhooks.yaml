apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.com
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {name: widget-webhook, namespace: widgets, path: /convert}
  versions:
  - name: v1
    served: true
    storage: false
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, properties: {size: {type: integer}, colour: {type: string}}}
  - name: v2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, properties: {replicas: {type: integer}, colour: {type: string}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: widgets
webhooks:
- name: default.widgets.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service: {name: widget-webhook, namespace: widgets, path: /mutate-example-com-v2-widget}
  rules:
  - {apiGroups: [example.com], apiVersions: [v2], resources: [widgets], operations: [CREATE, UPDATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: widgets
webhooks:
- name: validate.widgets.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service: {name: widget-webhook, namespace: widgets, path: /validate-example-com-v2-widget}
  rules:
  - {apiGroups: [example.com], apiVersions: [v2], resources: [widgets], operations: [CREATE, UPDATE, DELETE]}
