{{/* Short enough for the longest suffix to fit in a label. */}}
{{- define "guard.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{- define "guard.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "guard.labels" -}}
{{ include "guard.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Kubewarden silently drops a namespaceSelector's matchLabels, so they become expressions. */}}
{{- define "guard.selectorAsExpressions" -}}
{{- $expressions := .matchExpressions | default list -}}
{{- range $key, $value := .matchLabels -}}
{{- $expressions = append $expressions (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- dict "matchExpressions" $expressions | toYaml -}}
{{- end -}}

{{/* The policy's settings, as JSON. Helm merges maps and replaces lists, so presets bring their claims in a map. */}}
{{- define "guard.settings" -}}
{{- $claims := .settings.autoClaim | default list -}}
{{- range .claimSets | default dict -}}
{{- $claims = concat $claims (. | default list) -}}
{{- end -}}
{{- with .lastClaim -}}
{{- $claims = append ($claims | default list) . -}}
{{- end -}}
{{- set (deepCopy .settings) "autoClaim" ($claims | default list) | toJson -}}
{{- end -}}

{{/* "true" or nothing. `helm upgrade --reuse-values` brings no default for a key that is new. */}}
{{- define "guard.protects" -}}
{{- if (.Values.protection).enabled }}true{{ end -}}
{{- end -}}

{{/* The marks that the sidecar writes, comma-separated. */}}
{{- define "guard.marks" -}}
{{- if and .Values.sidecar.enabled (include "guard.protects" .) }}protection{{ end -}}
{{- end -}}

{{/* `protection.kinds`, or the chart's own list. Each is Kind.group. */}}
{{- define "guard.dataKinds" -}}
{{- $kinds := (.Values.protection).kinds -}}
{{- $wellKnown := .Files.Get "data-kinds.txt" | trim | splitList "\n" -}}
{{- concat (kindIs "invalid" $kinds | ternary $wellKnown $kinds) ((.Values.protection).moreKinds | default list) | default list | join "," -}}
{{- end -}}
