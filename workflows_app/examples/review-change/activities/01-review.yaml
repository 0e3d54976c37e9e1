id: review
version: 1.0.0
name: Review
description: Find the faults in the change, and ask what to do about them.
steps:
  - kind: technique
    id: find-faults
    technique: find-faults
  - kind: checkpoint
    id: fix-or-stop
    message: The review is written. Should the agent fix what it found?
    blocking: true
    options:
      - id: fix
        label: Fix the faults
        effect:
          setVariable:
            fix_agreed: true
      - id: stop
        label: Leave the change as it is
        effect:
          setVariable:
            fix_agreed: false
transitions:
  - to: fix
    condition: {type: simple, variable: fix_agreed, operator: "==", value: true}
  - to: complete
    isDefault: true
