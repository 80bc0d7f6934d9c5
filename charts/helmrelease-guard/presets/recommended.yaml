# Deleting or reinstalling a release that holds data needs a choice. Anyone may suspend without naming
# an owner, and deleting what they paused needs a choice too.
protection:
  enabled: true
policy:
  lastClaim:
    groups: [system:authenticated]
    deletionPolicy: confirm
