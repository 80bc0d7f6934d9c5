apiVersion: v2
name: helmrelease-guard
description: Deleting a Flux HelmRelease uninstalls it, or says what was left and why
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [flux, helm, kubewarden]
