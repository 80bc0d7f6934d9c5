{{/* Kubewarden puts it into a label, after 25 letters of its own. */}}
{{- define "policy.ownServer" -}}
{{- include "guard.name" . | trunc 38 | trimSuffix "-" -}}
{{- end -}}

{{/* It differs with the server, so that both sets of policies can run during a move. */}}
{{- define "policy.name" -}}
{{- include "guard.name" . }}{{ if not .Values.policy.policyServer }}-rules{{ end -}}
{{- end -}}

{{/* The module's settings, as JSON. `revision` changes with all that makes the server start again. */}}
{{- define "policy.settings" -}}
{{- $policy := .Values.policy -}}
{{- $settings := include "guard.settings" $policy | fromJson -}}
{{- if include "guard.writtenMarks" . | splitList "," | has "protection" -}}
{{- $_ := set $settings "awaitSidecar" true -}}
{{- end -}}
{{- $server := $policy.policyServer | default $policy.server -}}
{{- list $policy.module $policy.mode $settings $server | toJson | sha256sum | trunc 12 | printf "r%s" | set $settings "revision" | toJson -}}
{{- end -}}

{{/* The flags that tell the sidecar which rules to test. */}}
{{- define "policy.testFlags" -}}
{{- if .Values.policy.enabled }}
- --webhooks={{ include "policy.name" . }},{{ include "policy.name" . }}-bookkeeping
- --policy-revision={{ (include "policy.settings" . | fromJson).revision }}
{{- end }}
{{- with include "guard.admissionPolicies" . }}
- --admission-policies={{ . }}
{{- end }}
{{- end -}}

{{/* The names of the chart's ValidatingAdmissionPolicies, comma-separated, from the templates that make them. */}}
{{- define "guard.admissionPolicies" -}}
{{- $names := list -}}
{{- range list "protection" "own-writes" "undo" "namespace-hold" "namespace-refusal" -}}
{{- $made := include (printf "%s/%s.yaml" $.Template.BasePath .) $ -}}
{{- range regexFindAll `kind: ValidatingAdmissionPolicy\nmetadata:\n  name: \S+` $made -1 -}}
{{- $names = splitList " " . | last | append $names -}}
{{- end -}}
{{- end -}}
{{- join "," $names -}}
{{- end -}}
