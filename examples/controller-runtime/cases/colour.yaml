# A widget is grey unless it says otherwise.
apiVersion: example.com/v2
kind: Widget
metadata:
  name: plain
spec: {replicas: 1}
---
apiVersion: example.com/v2
kind: Widget
metadata:
  name: red
spec: {replicas: 1, colour: red}
