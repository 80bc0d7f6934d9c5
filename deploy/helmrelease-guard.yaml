# Replace REGISTRY, three times, with where the guard is published. docs/install.md explains the rest.
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata:
  name: helmrelease-guard
  namespace: flux-system
spec:
  type: oci
  interval: 1h
  url: oci://REGISTRY/charts
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: helmrelease-guard
  namespace: flux-system
  annotations:
    # So that a bad merge cannot remove the guard first, and the data next.
    helmrelease-guard.io/deletion-policy: confirm
spec:
  interval: 1h
  dependsOn: [{name: kubewarden}]
  releaseName: helmrelease-guard
  targetNamespace: helmrelease-guard
  install:
    # Not a manifest in Git: a prune would delete it before the guard had cleaned up.
    createNamespace: true
  upgrade:
    # With a bad module or image, the old Pods go on enforcing. After the rollback they can also be restarted.
    remediation: {remediateLastFailure: true}
  chart:
    spec:
      chart: helmrelease-guard
      version: 0.3.0
      sourceRef: {kind: HelmRepository, name: helmrelease-guard}
      valuesFiles: [values.yaml, presets/recommended.yaml]
  values:
    policy:
      module: registry://REGISTRY/helmrelease-guard-policy:0.3.0
    sidecar:
      image: REGISTRY/helmrelease-guard:0.3.0
