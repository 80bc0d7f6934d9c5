# docs/reference.md describes every value.

policy:
  enabled: true
  # Required: where Kubewarden finds the annotated module, as registry://…, https://… or file://…
  module: ""
  # protect or monitor. Kubewarden lets a policy go from monitor to protect, and not back.
  mode: protect
  # The name of a PolicyServer to share. With none, the chart makes one of its own.
  policyServer: ""
  # The spec of that one. Any field of a PolicyServer may be given, such as imagePullSecret or insecureSources.
  server:
    image: ghcr.io/kubewarden/adm-controller/policy-server:v1.37.2
    replicas: 2
    maxUnavailable: 1
    requests: {cpu: 50m, memory: 128Mi}
  backgroundAudit: true
  namespaceSelector: {}
  objectSelector: {}
  settings:
    requireOwner: true
    ownerAnnotations:
      - fluxcd.controlplane.io/suspendedBy
      - metadata.weave.works/suspended-by
    autoClaim: []
    requireDeletionPolicy: unowned
  # Named lists of autoClaim entries, which presets add to. They match after autoClaim, in the order of their names.
  claimSets: {}
  # One entry that matches after all of those.
  lastClaim: {}

protection:
  # Mark the data that Flux has applied and the releases that hold it, and refuse to delete either unapproved.
  enabled: true
  # Kinds whose objects are data, as Kind.group. null: those in data-kinds.txt.
  kinds: null
  moreKinds: []
  # A claim that only these kinds own is no data. Neither is one that only a Pod, a Job or another claim owns.
  scratchOwners:
    - ReplicationSource.volsync.backube
    - ReplicationDestination.volsync.backube
    - DataUpload.velero.io
    - DataDownload.velero.io
    - PodVolumeRestore.velero.io
  # Who may delete a marked data object, with * and ? as wildcards: storage controllers that replace a lost node's claims.
  exemptUsers:
    - system:serviceaccount:topolvm-system:*topolvm*-controller
    - system:serviceaccount:longhorn-system:longhorn-service-account
    - system:serviceaccount:default:local-volume-node-cleanup-controller
    - system:serviceaccount:kube-system:local-volume-node-cleanup-controller

undo:
  # Keep the volume of a deleted claim for a while, so that it can be brought back. This holds storage.
  enabled: false
  keep: 72h
  # A younger claim is not kept.
  minAge: 1h
  # For each namespace, such as 500Gi. Past it, no more is kept.
  maxBytes: ""
  # Empty for all.
  storageClasses: []
  namespaceSelector: {}

credentialHold:
  # Keep a release's ServiceAccount, bindings, roles and kubeconfig until its uninstall is over. This delays revocations.
  enabled: false
  timeout: 15m
  # helm-controller's --default-service-account, if it has one.
  defaultServiceAccount: ""

ordering:
  # Refuse to delete a release until those that depend on it are uninstalled.
  enabled: false
  # Turn this off where tenants are not trusted: any of them can name a release in dependsOn.
  crossNamespace: true

sidecar:
  enabled: true
  # Required unless the sidecar is turned off.
  image: ""
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  replicas: 1
  selector: ""
  dryRun: false
  logLevel: info
  fenceTimeout: 10m
  keepRecords: 1000
  # Read each release's contents ahead of time, so that an uninstall that destroyed data or left objects gets a record.
  recordUninstalls: true
  drainTimeoutSeconds: 60
  # Derived from drainTimeoutSeconds when null.
  terminationGracePeriodSeconds: null
  recovery:
    enabled: false
    margin: 1m
  tenantCleanup:
    enabled: true
    grace: 2m
    namespaceGrace: 10m
    clusterReleaseLabel: helmrelease-guard.io/cluster-release
  namespaceTeardown:
    enabled: true
  # The kinds that the sidecar may get, to see whether a chart's objects are gone.
  inventory:
    - apiGroups: [""]
      resources: [configmaps, namespaces, persistentvolumeclaims, persistentvolumes, serviceaccounts, services]
    - apiGroups: [apps]
      resources: [daemonsets, deployments, statefulsets]
    - apiGroups: [batch]
      resources: [cronjobs, jobs]
    - apiGroups: [rbac.authorization.k8s.io]
      resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podMonitor:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
  alerts:
    enabled: false
    labels: {}
    stuckDeletionSeconds: 1800
    heldCredentialSeconds: 300
    keptGibibytes: 500

namespaceHold:
  # null: on while the sidecar runs with namespaceTeardown, and not as a dry run.
  enabled: null
  namespaceSelector: {}
  # Only with no sidecar: the namespaces whose HelmReleases keep their Helm records in other namespaces.
  releaseNamespaces: [flux-system]

namespaceRefusal:
  # Acts only on namespaces labelled helmrelease-guard.io/teardown-first=true.
  enabled: true
