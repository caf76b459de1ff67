version: 1
steps:
- request: CREATE Pod root
  outcome: deny
  message: pods may not run as root
- request: CREATE Pod ordinary
  outcome: accept
