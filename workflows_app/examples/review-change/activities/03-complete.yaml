id: complete
version: 1.0.0
name: Complete
steps:
  - kind: action
    id: sum-up
    actions:
      - action: message
        message: Tell the user what was found, what was fixed, and where the review is.
