version: 1
steps:
- request: DELETE Widget old
  outcome: accept
