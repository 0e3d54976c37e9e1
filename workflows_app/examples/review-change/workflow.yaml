# A guided workflow: an agent in your editor walks it over MCP. Ask it to "review this change with Correx".
id: review-change
version: 1.0.0
title: Review a change
description: Read a change, report what is wrong with it, and fix it if a person agrees.
tags: [review]
initialActivity: review
variables:
  - name: base_ref
    type: string
    description: The branch or commit that the change is compared with.
    defaultValue: HEAD
  - name: finding_count
    type: number
    description: How many faults the review found.
    defaultValue: 0
  - name: fix_agreed
    type: boolean
    description: Whether a person agreed to have the faults fixed.
    defaultValue: false
rules:
  universal:
    - Change no file of the project until a person has agreed to it.
