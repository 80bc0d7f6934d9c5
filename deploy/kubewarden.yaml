# Leave this file out if you run Kubewarden already. Give its HelmReleases `confirm`, and name one in the guard's dependsOn.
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
  name: kubewarden-crds
  namespace: flux-system
  annotations:
    helmrelease-guard.io/deletion-policy: confirm
spec:
  interval: 1h
  releaseName: kubewarden-crds
  targetNamespace: kubewarden
  install:
    createNamespace: true
  chart:
    spec:
      chart: kubewarden-crds
      sourceRef: {kind: HelmRepository, name: kubewarden}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: kubewarden-controller
  namespace: flux-system
  annotations:
    helmrelease-guard.io/deletion-policy: confirm
spec:
  interval: 1h
  dependsOn: [{name: kubewarden-crds}]
  releaseName: kubewarden-controller
  targetNamespace: kubewarden
  install:
    createNamespace: true
  chart:
    spec:
      chart: kubewarden-controller
      sourceRef: {kind: HelmRepository, name: kubewarden}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: kubewarden-defaults
  namespace: flux-system
  annotations:
    helmrelease-guard.io/deletion-policy: confirm
spec:
  interval: 1h
  dependsOn: [{name: kubewarden-controller}]
  releaseName: kubewarden-defaults
  targetNamespace: kubewarden
  install:
    createNamespace: true
  chart:
    spec:
      chart: kubewarden-defaults
      sourceRef: {kind: HelmRepository, name: kubewarden}
