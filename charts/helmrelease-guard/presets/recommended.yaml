# Deleting or reinstalling a release that holds data needs a choice. Anyone may suspend without naming
# an owner, and deleting what they paused needs a choice too.
protection:
  enabled: true
# A prune ends clean: credentials outlive the uninstall, and operators outlive their apps.
credentialHold:
  enabled: true
ordering:
  enabled: true
policy:
  lastClaim:
    groups: [system:authenticated]
    deletionPolicy: confirm
