# Ten replicas are the most, also in an update.
apiVersion: example.com/v2
kind: Widget
metadata:
  name: growing
spec: {replicas: 10, colour: red}
---
apiVersion: example.com/v2
kind: Widget
metadata:
  name: growing
  annotations: {whdev.dev/user: alice}
spec: {replicas: 11, colour: red}
