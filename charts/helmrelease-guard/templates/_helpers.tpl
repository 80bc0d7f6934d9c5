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

{{/* "true" or nothing. */}}
{{- define "guard.protects" -}}
{{- if .Values.protection.enabled }}true{{ end -}}
{{- end -}}

{{- define "guard.holdsNamespaces" -}}
{{- $byDefault := and .Values.sidecar.enabled .Values.sidecar.namespaceTeardown.enabled (not .Values.sidecar.dryRun) -}}
{{- if kindIs "invalid" .Values.namespaceHold.enabled | ternary $byDefault .Values.namespaceHold.enabled }}true{{ end -}}
{{- end -}}

{{/* The marks that the sidecar writes, comma-separated. Among shards, the one that has the policy does undo. */}}
{{- define "guard.marks" -}}
{{- $features := dict
  "protection" (include "guard.protects" .)
  "ordering" .Values.ordering.enabled
  "credentials" .Values.credentialHold.enabled
  "undo" (and .Values.undo.enabled (or .Values.policy.enabled (not .Values.sidecar.selector)))
  "held" (or (include "guard.holdsNamespaces" .) .Values.namespaceRefusal.enabled) -}}
{{- $on := list -}}
{{- range $feature, $isOn := $features -}}
{{- if and $isOn $.Values.sidecar.enabled }}{{ $on = append $on $feature }}{{ end -}}
{{- end -}}
{{- join "," $on -}}
{{- end -}}

{{/* The same, less those that a dry run only logs. */}}
{{- define "guard.writtenMarks" -}}
{{- if not .Values.sidecar.dryRun }}{{ include "guard.marks" . }}{{ end -}}
{{- end -}}

{{/* "true" or nothing. */}}
{{- define "guard.undoes" -}}
{{- if include "guard.writtenMarks" . | splitList "," | has "undo" }}true{{ end -}}
{{- end -}}

{{/* In an upgrade, as JSON: the image of the sidecar that runs now, and what it marks. */}}
{{- define "guard.running" -}}
{{- $deployment := dict -}}
{{- if .Release.IsUpgrade }}{{ $deployment = lookup "apps/v1" "Deployment" .Release.Namespace (include "guard.name" .) }}{{ end -}}
{{- $container := first (dig "spec" "template" "spec" "containers" (list dict) $deployment) -}}
{{- $args := $container.args | default list -}}
{{- $shard := dict "marks" "" "selector" "" "defaultServiceAccount" "" -}}
{{- range $arg := has "--dry-run" $args | ternary list $args -}}
{{- range $key, $flag := dict "marks" "--marks=" "selector" "--selector=" "defaultServiceAccount" "--default-service-account=" -}}
{{- if hasPrefix $flag $arg }}{{ $_ := set $shard $key (trimPrefix $flag $arg) }}{{ end -}}
{{- end -}}
{{- end -}}
{{- dict "image" $container.image "shard" $shard | toJson -}}
{{- end -}}

{{/* Takes a list: the features and the verbs. The rules for the kinds, but HelmReleases, that get their marks. */}}
{{- define "guard.markedKinds" -}}
{{- $marks := index . 0 }}
{{- $verbs := index . 1 | toJson }}
{{- if has "undo" $marks }}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: {{ $verbs }}}
{{- end }}
{{- if without $marks "credentials" "undo" }}
- {apiGroups: [""], resources: [namespaces], verbs: {{ $verbs }}}
{{- end }}
{{- if has "credentials" $marks }}
- {apiGroups: [""], resources: [serviceaccounts, secrets, configmaps], verbs: {{ $verbs }}}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings], verbs: {{ $verbs }}}
{{- end }}
{{- end -}}

{{/* `protection.kinds`, or the chart's own list. Each is Kind.group. */}}
{{- define "guard.dataKinds" -}}
{{- $kinds := .Values.protection.kinds -}}
{{- $wellKnown := .Files.Get "data-kinds.txt" | trim | splitList "\n" -}}
{{- $all := concat (kindIs "invalid" $kinds | ternary $wellKnown $kinds) (.Values.protection.moreKinds | default list) | default list -}}
{{- range $all -}}
{{- include "guard.customKind" . -}}
{{- end -}}
{{- join "," $all -}}
{{- end -}}

{{/* As JSON, by API group: the resources of the data kinds. A chart cannot ask for a plural, so it names each likely one. */}}
{{- define "guard.dataResources" -}}
{{- $groups := dict -}}
{{- range include "guard.dataKinds" . | splitList "," | compact -}}
{{- $parts := splitn "." 2 . -}}
{{- $kind := lower $parts._0 -}}
{{- $plurals := list (printf "%ss" $kind) (printf "%ses" $kind) $kind -}}
{{- if hasSuffix "y" $kind }}{{ $plurals = append $plurals (printf "%sies" (trimSuffix "y" $kind)) }}{{ end -}}
{{- $group := $parts._1 | default "" -}}
{{- $_ := set $groups $group (concat (get $groups $group | default list) $plurals | uniq) -}}
{{- end -}}
{{- toJson $groups -}}
{{- end -}}

{{/* Takes a list: the root, and what each rule has besides. One rule for each group of the kinds that a CRD may define. */}}
{{- define "guard.customDataRules" -}}
{{- range $group, $resources := include "guard.dataResources" (index . 0) | fromJson }}
{{- if contains "." $group }}
- {apiGroups: [{{ quote $group }}], resources: {{ toJson $resources }}, {{ index $ 1 }}}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes a list: the root and the verbs. The RBAC rules for all that can be `protected`, but Namespaces. */}}
{{- define "guard.dataRights" -}}
{{- $verbs := index . 1 }}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: {{ toJson $verbs }}}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: {{ without $verbs "delete" | toJson }}}
{{- include "guard.customDataRules" (list (index . 0) (printf "verbs: %s" (toJson $verbs))) }}
{{- end -}}

{{/* Takes a list: the root and the operations. The same for an admission policy. */}}
{{- define "guard.dataRules" -}}
{{- $rest := printf `apiVersions: ["*"], operations: %s` (index . 1 | toJson) }}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], {{ $rest }}}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], {{ $rest }}}
{{- include "guard.customDataRules" (list (index . 0) $rest) }}
{{- end -}}

{{/* "true" or nothing: the sidecar may repair a revision that an uninstall has left half done. */}}
{{- define "guard.repairs" -}}
{{- if or .Values.sidecar.recovery.enabled (include "guard.protects" .) }}true{{ end -}}
{{- end -}}
