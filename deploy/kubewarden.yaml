# Leave this file out if you run Kubewarden already. Give its HelmRelease `confirm`, and name it in the guard's dependsOn.
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata:
  name: kubewarden
  namespace: flux-system
spec:
  interval: 1h
  url: https://charts.kubewarden.io
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: kubewarden
  namespace: flux-system
  annotations:
    helmrelease-guard.io/deletion-policy: confirm
spec:
  interval: 1h
  releaseName: kubewarden
  targetNamespace: kubewarden
  install:
    createNamespace: true
  chart:
    spec:
      chart: admission-controller
      version: 6.0.2
      sourceRef: {kind: HelmRepository, name: kubewarden}
  values:
    # The guard brings a PolicyServer of its own.
    policyServer:
      enabled: false
