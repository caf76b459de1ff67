# A widget from before the limit can still be deleted.
apiVersion: example.com/v2
kind: Widget
metadata:
  name: old
  annotations: {whdev.dev/setup: "true"}
spec: {replicas: 50, colour: red}
---
apiVersion: example.com/v2
kind: Widget
metadata:
  name: old
  annotations: {whdev.dev/operation: DELETE}
