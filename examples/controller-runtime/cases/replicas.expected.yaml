version: 1
steps:
- request: CREATE Widget growing
  outcome: accept
- request: UPDATE Widget growing as alice
  outcome: deny
  message: a widget has at most 10 replicas
