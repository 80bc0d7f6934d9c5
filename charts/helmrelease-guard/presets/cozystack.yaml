# Leave sidecar.recovery off while flux-plunger runs: both repair the same Helm records.
# Each deletion here is a tenant's own request, and cozystack-api drops any approval.
protection:
  enabled: false
policy:
  claimSets:
    cozystack:
      # A tenant cluster's pre-delete hook suspends the cluster's releases to skip their uninstall.
      - users:
          - system:serviceaccount:tenant-*:kubernetes-*-cleanup
          - system:serviceaccount:tenant-*:computeplane-cluster-cleanup
        deletionPolicy: orphan
      # Migrations suspend a release and strip its finalizer to hand its objects to another.
      - users: [system:serviceaccount:cozy-system:cozystack-migration-hook]
        deletionPolicy: orphan
      # These suspend for a moment, to repair or to restore.
      - users:
          - system:serviceaccount:cozy-fluxcd:flux-plunger
          - system:serviceaccount:cozy-backup-controller:backupstrategy-controller
      # Flux and Velero apply a suspension that someone else wrote.
      - users:
          - system:serviceaccount:cozy-fluxcd:*
          - system:serviceaccount:cozy-velero:velero*
        deletionPolicy: confirm
sidecar:
  tenantCleanup:
    clusterReleaseLabel: cozystack.io/target-cluster-name
namespaceHold:
  releaseNamespaces: [cozy-system]
