id: fix
version: 1.0.0
name: Fix
description: Fix each fault, and show that it is fixed.
steps:
  - kind: technique
    id: fix-faults
    technique: fix-faults
transitions:
  - to: complete
    isDefault: true
