# Operators outlive their apps in a prune.
ordering:
  enabled: true
# Anyone may suspend without naming an owner, and deleting what they paused needs a choice.
policy:
  lastClaim:
    groups: [system:authenticated]
    deletionPolicy: confirm
