{{/*
Every shutdown time, in seconds, from drainTimeoutSeconds. The three constants are the binary's
(model/src/timing.rs), and a test ties them.
*/}}
{{- define "sidecar.timing" -}}
{{- $exitMargin := 10 -}}
{{- $leaseDuration := 15 -}}
{{- $sweepMargin := 30 -}}
{{- $drain := int .drainTimeoutSeconds -}}
{{- $leastGrace := add $drain $exitMargin -}}
{{- $grace := kindIs "invalid" .terminationGracePeriodSeconds | ternary $leastGrace .terminationGracePeriodSeconds | int -}}
{{- if lt $grace $leastGrace -}}
{{- fail (printf "sidecar.terminationGracePeriodSeconds must be at least %d: drainTimeoutSeconds, and %d to exit" $leastGrace $exitMargin) -}}
{{- end -}}
{{- /* The sweep may have to wait out a stopping Pod and its Lease before its own drain. */ -}}
{{- $sweep := add $grace $leaseDuration $drain -}}
{{- dict "drain" $drain "grace" $grace "sweep" $sweep "job" (add $sweep $sweepMargin) | toJson -}}
{{- end -}}

{{/* The settings of `run` and `sweep`, by the name of their flag. They are published too. */}}
{{- define "sidecar.settings" -}}
{{- with .Values.sidecar.selector -}}
selector: {{ include "guard.selector" (list "sidecar.selector" .) | quote }}
{{ end -}}
owner-annotations: {{ join "," .Values.policy.settings.ownerAnnotations | quote }}
require-deletion-policy: {{ quote .Values.policy.settings.requireDeletionPolicy }}
namespace-teardown: {{ quote .Values.sidecar.namespaceTeardown.enabled }}
marks: {{ include "guard.marks" . | quote }}
fence-timeout: {{ include "guard.duration" (list "sidecar.fenceTimeout" .Values.sidecar.fenceTimeout) | quote }}
data-kinds: {{ include "guard.dataKinds" . | quote }}
scratch-owners: {{ .Values.protection.scratchOwners | default list | join "," | quote }}
mode: {{ .Values.policy.mode }}
namespace-selector: {{ .Values.policy.namespaceSelector | default dict | toJson | quote }}
{{- if include "guard.undoes" . }}
{{- $undo := .Values.undo }}
undo-keep: {{ include "guard.duration" (list "undo.keep" $undo.keep) | quote }}
undo-min-age: {{ include "guard.duration" (list "undo.minAge" $undo.minAge) | quote }}
undo-classes: {{ $undo.storageClasses | default list | join "," | quote }}
undo-namespace-selector: {{ $undo.namespaceSelector | default dict | toJson | quote }}
{{- with $undo.maxBytes }}
undo-max-bytes: {{ quote . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The same, for `run` alone. */}}
{{- define "sidecar.runSettings" -}}
{{- $tenants := .Values.sidecar.tenantCleanup -}}
tenant-cleanup: {{ quote $tenants.enabled }}
tenant-grace: {{ include "guard.duration" (list "sidecar.tenantCleanup.grace" $tenants.grace) | quote }}
namespace-grace: {{ include "guard.duration" (list "sidecar.tenantCleanup.namespaceGrace" $tenants.namespaceGrace) | quote }}
cluster-release-label: {{ quote $tenants.clusterReleaseLabel }}
order-across-namespaces: {{ quote .Values.ordering.crossNamespace }}
{{- if .Values.sidecar.recovery.enabled }}
recovery: "true"
recovery-margin: {{ include "guard.duration" (list "sidecar.recovery.margin" .Values.sidecar.recovery.margin) | quote }}
{{- end }}
{{- end -}}

{{/* Takes one of those two, as text. */}}
{{- define "sidecar.flags" -}}
{{- range $flag, $value := fromYaml . }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end -}}

{{/* What `run` and `sweep` must agree on. */}}
{{- define "sidecar.sharedArgs" -}}
- --namespace={{ .Release.Namespace }}
- --own-release={{ .Release.Name }}
- --state={{ include "guard.name" . }}-state
{{- include "sidecar.settings" . | include "sidecar.flags" }}
{{- with .Values.credentialHold.defaultServiceAccount }}
- --default-service-account={{ . }}
{{- end }}
- --keep-records={{ int .Values.sidecar.keepRecords }}
- --log-level={{ .Values.sidecar.logLevel }}
{{- end -}}

{{/* The image names its user. OpenShift refuses a Pod that does. */}}
{{- define "sidecar.pod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- range $key, $value := pick . "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "sidecar.container" -}}
image: {{ required "sidecar.image is required, unless sidecar.enabled is false" .image | quote }}
imagePullPolicy: {{ .imagePullPolicy }}
resources: {{- toYaml .resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}
