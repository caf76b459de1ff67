version: 1
steps:
- request: CREATE Pod unlabelled
  outcome: accept
  change:
    metadata.labels.team: unknown
- request: CREATE Pod labelled
  outcome: accept
- request: UPDATE Pod labelled
  outcome: accept
  change:
    metadata.labels.team: unknown
