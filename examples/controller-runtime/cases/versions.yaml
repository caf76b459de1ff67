# v1's size is v2's replicas.
apiVersion: example.com/v1
kind: Widget
metadata:
  name: small
  annotations: {whdev.dev/read-as: "v1,v2"}
spec: {size: 2, colour: blue}
