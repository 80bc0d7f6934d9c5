# A suspension that comes from Git or from a Velero restore is owned by the tool that applies it.
# Helm replaces lists: to combine presets, copy their autoClaim entries into one file.
policy:
  settings:
    autoClaim:
      - users:
          - system:serviceaccount:flux-system:kustomize-controller
          - system:serviceaccount:flux-system:helm-controller
          - system:serviceaccount:velero:velero
          - system:serviceaccount:velero:velero-server
