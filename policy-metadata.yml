rules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    apiVersions: ["*"]
    resources: [helmreleases]
    operations: [CREATE, UPDATE, DELETE]
mutating: true
backgroundAudit: true
executionMode: kubewarden-wapc
policyType: kubernetes
contextAwareResources: []
annotations:
  io.artifacthub.displayName: HelmRelease Guard
  io.artifacthub.keywords: flux, helm, helmrelease, suspend, uninstall
  io.artifacthub.resources: HelmRelease
  io.kubewarden.policy.title: helmrelease-guard
  io.kubewarden.policy.version: 0.3.0
  io.kubewarden.policy.description: Every suspended Flux HelmRelease has an owner, and deleting one uninstalls it unless it is marked orphan.
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.severity: medium
  io.kubewarden.policy.category: Resource lifecycle
