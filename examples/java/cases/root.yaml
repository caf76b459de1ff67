# Root is denied, and any other user is not.
apiVersion: v1
kind: Pod
metadata:
  name: root
  labels: {team: payments}
spec:
  securityContext: {runAsUser: 0}
  containers: [{name: app, image: busybox}]
---
apiVersion: v1
kind: Pod
metadata:
  name: ordinary
  labels: {team: payments}
spec:
  securityContext: {runAsUser: 1000}
  containers: [{name: app, image: busybox}]
