{{/*
Every shutdown time, in seconds, from drainTimeoutSeconds. The three constants are the binary's
(sidecar/src/timing.rs), and a test ties them.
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

{{/* What `run` and `sweep` must agree on. */}}
{{- define "sidecar.sharedArgs" -}}
- --namespace={{ .Release.Namespace }}
- --own-release={{ .Release.Name }}
{{- with .Values.sidecar.selector }}
- {{ printf "--selector=%s" (include "guard.selector" (list "sidecar.selector" .)) | quote }}
{{- end }}
- {{ printf "--owner-annotations=%s" (join "," .Values.policy.settings.ownerAnnotations) | quote }}
- --require-deletion-policy={{ .Values.policy.settings.requireDeletionPolicy }}
- --namespace-teardown={{ .Values.sidecar.namespaceTeardown.enabled }}
- --marks={{ include "guard.marks" . }}
{{- with (.Values.credentialHold).defaultServiceAccount }}
- --default-service-account={{ . }}
{{- end }}
- {{ include "guard.durationFlag" (list "fence-timeout" "sidecar.fenceTimeout" .Values.sidecar.fenceTimeout) }}
- --keep-records={{ int .Values.sidecar.keepRecords }}
- --log-level={{ .Values.sidecar.logLevel }}
{{- end -}}

{{- define "sidecar.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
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
