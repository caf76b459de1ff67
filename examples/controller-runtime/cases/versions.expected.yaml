version: 1
steps:
- request: CREATE Widget small
  outcome: accept
  read:
    v1:
      spec:
        colour: blue
        size: 2
    v2:
      spec:
        colour: blue
        replicas: 2
