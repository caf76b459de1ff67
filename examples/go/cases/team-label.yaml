# A pod gets the team label, unless it has one. An update cannot take it away.
apiVersion: v1
kind: Pod
metadata:
  name: unlabelled
spec:
  containers: [{name: app, image: busybox}]
---
apiVersion: v1
kind: Pod
metadata:
  name: labelled
  labels: {app: shop, team: payments}
spec:
  containers: [{name: app, image: busybox}]
---
apiVersion: v1
kind: Pod
metadata:
  name: labelled
  labels: {app: shop}
spec:
  containers: [{name: app, image: busybox}]
