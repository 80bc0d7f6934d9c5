# tests/packaging.rs keeps this file in step with policy-metadata.yml and Cargo.toml.
version: 0.3.0
name: helmrelease-guard
displayName: HelmRelease Guard
createdAt: 2026-12-25T00:00:00Z
description: Every suspended Flux HelmRelease has an owner, and deleting one uninstalls it unless it is marked orphan.
license: Apache-2.0
keywords: [flux, helm, helmrelease, suspend, uninstall]
provider:
  name: helmrelease-guard
recommendations:
  - url: https://artifacthub.io/packages/helm/kubewarden/kubewarden-controller
annotations:
  kubewarden/mutation: "true"
  kubewarden/resources: HelmRelease
  kubewarden/rules: |
    - apiGroups: [helm.toolkit.fluxcd.io]
      apiVersions: ["*"]
      resources: [helmreleases]
      operations: [CREATE, UPDATE, DELETE]
