# A suspension that comes from Git or from a Velero restore is owned by the tool that applies it.
# That says nothing about what a deletion should do, so deleting such a release needs a choice.
policy:
  claimSets:
    gitops:
      - users:
          - system:serviceaccount:flux-system:kustomize-controller
          - system:serviceaccount:flux-system:helm-controller
          - system:serviceaccount:flux-system:flux-operator
          - system:serviceaccount:velero:velero
          - system:serviceaccount:velero:velero-server
        deletionPolicy: confirm
