{{- if .Values.policy.enabled }}
{{- /* Without a cluster, as in `helm template`, the look-up finds nothing and no API is known. */}}
{{- if and (not (.Capabilities.APIVersions.Has "policies.kubewarden.io/v1")) (lookup "v1" "Namespace" "" "kube-system") }}
{{- fail "Kubewarden is not installed in this cluster: it has no policies.kubewarden.io/v1. Install Kubewarden first, or set policy.enabled=false to run the sidecar alone" }}
{{- end }}
{{- $policy := .Values.policy }}
{{- $settings := include "guard.settings" $policy | fromJson }}
{{- if include "guard.writtenMarks" . | splitList "," | has "protection" }}
{{- $_ := set $settings "awaitSidecar" true }}
{{- end }}
{{- $guard := dict "suffix" "" "failurePolicy" "Fail" "operations" (list "CREATE" "UPDATE" "DELETE") "match" "match.guard" "audit" $policy.backgroundAudit }}
{{- $bookkeeping := dict "suffix" "-bookkeeping" "failurePolicy" "Ignore" "operations" (list "CREATE" "UPDATE") "match" "match.bookkeeping" "audit" false }}
{{- range list $guard $bookkeeping }}
---
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata:
  name: {{ include "guard.name" $ }}{{ .suffix }}
  labels: {{- include "guard.labels" $ | nindent 4 }}
spec:
  module: {{ required "policy.module is required: the address of the annotated module, such as registry://REGISTRY/helmrelease-guard-policy:VERSION" $policy.module | quote }}
  policyServer: {{ $policy.policyServer | quote }}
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
        {{- include .match $settings | nindent 8 }}
    - name: the-schema-could-accept-it
      expression: |-
        {{- include "match.wellTyped" (eq .failurePolicy "Fail") | nindent 8 }}
{{- end }}
{{- end }}
