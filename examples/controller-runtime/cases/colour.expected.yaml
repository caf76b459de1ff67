version: 1
steps:
- request: CREATE Widget plain
  outcome: accept
  change:
    spec.colour: grey
- request: CREATE Widget red
  outcome: accept
