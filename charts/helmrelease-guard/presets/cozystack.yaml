# Leave sidecar.recovery off while flux-plunger runs: both repair the same Helm records.
policy:
  settings:
    autoClaim:
      # A tenant cluster's pre-delete hook suspends the cluster's releases to skip their uninstall.
      - users: ["system:serviceaccount:*:*-cleanup"]
        deletionPolicy: orphan
      # Migrations suspend a release and strip its finalizer to hand its objects to another.
      - users: [system:serviceaccount:cozy-system:cozystack-migration-hook]
        deletionPolicy: orphan
      - users:
          - system:serviceaccount:cozy-fluxcd:*
          - system:serviceaccount:cozy-backup-controller:backupstrategy-controller
sidecar:
  tenantCleanup:
    clusterReleaseLabel: cozystack.io/target-cluster-name
namespaceHold:
  releaseNamespaces: [cozy-system]
