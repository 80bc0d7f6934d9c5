{{- if .Values.policy.enabled }}
{{- /* Without a cluster, as in `helm template`, the look-up finds nothing and no API is known. */}}
{{- if and (not (.Capabilities.APIVersions.Has "policies.kubewarden.io/v1")) (lookup "v1" "Namespace" "" "kube-system") }}
{{- fail "Kubewarden is not installed in this cluster: it has no policies.kubewarden.io/v1. Install Kubewarden first, or set policy.enabled=false to run the sidecar alone" }}
{{- end }}
{{- $policy := .Values.policy }}
{{- $settings := include "policy.settings" . | fromJson }}
{{- $shared := .Values.policy.policyServer }}
{{- if not $shared }}
---
# A module that cannot be pulled takes its whole server down.
apiVersion: policies.kubewarden.io/v1
kind: PolicyServer
metadata:
  name: {{ include "policy.ownServer" . }}
  labels: {{- include "guard.labels" . | nindent 4 }}
{{- $pods := dict "matchLabels" (dict "kubewarden/policy-server" (include "policy.ownServer" .)) }}
{{- $apart := dict "weight" 100 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $pods) }}
{{- $spread := dict "affinity" (dict "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart))) }}
spec: {{- merge (deepCopy $policy.server) $spread | toYaml | nindent 2 }}
{{- end }}
{{- $guard := dict "suffix" "" "failurePolicy" "Fail" "operations" (list "CREATE" "UPDATE" "DELETE") "match" "match.guard" "audit" $policy.backgroundAudit }}
{{- $bookkeeping := dict "suffix" "-bookkeeping" "failurePolicy" "Ignore" "operations" (list "CREATE" "UPDATE") "match" "match.bookkeeping" "audit" false }}
{{- range list $guard $bookkeeping }}
{{- $name := print (include "policy.name" $) .suffix }}
---
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" $ | nindent 4 }}
spec:
  module: {{ required "policy.module is required: the address of the annotated module, such as registry://REGISTRY/helmrelease-guard-policy:VERSION" $policy.module | quote }}
  policyServer: {{ $shared | default (include "policy.ownServer" $) | quote }}
  mode: {{ $policy.mode }}
  mutating: true
  failurePolicy: {{ .failurePolicy }}
  backgroundAudit: {{ .audit }}
  settings: {{- toYaml $settings | nindent 4 }}
  rules:
    - apiGroups: [helm.toolkit.fluxcd.io]
      apiVersions: ["*"]
      resources: [helmreleases]
      operations: {{ toJson .operations }}
    {{- if .audit }}
    # Kubewarden's audit scanner skips every rule that has a wildcard.
    - apiGroups: [helm.toolkit.fluxcd.io]
      apiVersions: [v2]
      resources: [helmreleases]
      operations: [CREATE]
    {{- end }}
  {{- with $policy.namespaceSelector }}
  namespaceSelector: {{- include "guard.selectorAsExpressions" . | nindent 4 }}
  {{- end }}
  {{- with $policy.objectSelector }}
  objectSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  matchConditions:
    - name: a-rule-could-act
      expression: |-
        {{- $couldAct := include "match.probeOr" (list $name (include .match $settings)) }}
        {{- printf "(%s)\n&& (%s)" $couldAct (include "match.wellTyped" (eq .failurePolicy "Fail")) | nindent 8 }}
{{- end }}
{{- end }}
