{{- if .Values.sidecar.enabled }}
{{- $sidecar := .Values.sidecar }}
{{- $name := include "guard.name" . }}
{{- $writes := not $sidecar.dryRun }}
{{- $accounts := $writes | ternary (list $name (printf "%s-sweep" $name)) (list $name) }}
{{- $marks := include "guard.marks" . | splitList "," | compact }}
{{- range $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "guard.labels" $ | nindent 4 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [get, list, watch]}
  # Helm's records. RBAC cannot narrow this by label, nor to metadata.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  # What an uninstall destroys besides its manifest, and what it leaves.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [source.toolkit.fluxcd.io], resources: [helmcharts], verbs: [get]}
  {{- if $writes }}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases, helmreleases/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # For the sweep: the rollback hook's rights, which Helm does not own.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], resourceNames: [{{ $name }}-marks], verbs: [delete]}
  # To test that its own rules enforce.
  {{- with include "guard.admissionPolicies" . }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: {{ splitList "," . | toJson }}
    verbs: [get]
  {{- end }}
  {{- if .Values.policy.enabled }}
  {{- $policy := include "policy.name" . }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  - apiGroups: [policies.kubewarden.io]
    resources: [clusteradmissionpolicies]
    resourceNames: [{{ $policy }}, {{ $policy }}-bookkeeping]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [clusterwide-{{ $policy }}, clusterwide-{{ $policy }}-bookkeeping]
    verbs: [get]
  {{- end }}
  {{- if include "guard.repairs" . }}
  - {apiGroups: [""], resources: [secrets], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- if $sidecar.tenantCleanup.enabled }}
  - {apiGroups: [""], resources: [namespaces, configmaps], verbs: [get]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get]}
  {{- end }}
  {{- if $sidecar.namespaceTeardown.enabled }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  {{- end }}
  {{- include "guard.markedKinds" (list $marks (concat (list "get" "list" "watch") ($writes | ternary (list "patch") list))) | indent 2 }}
  {{- if include "guard.undoes" . }}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- end }}
  {{- if without $marks "held" "undo" }}
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [get, list, watch{{ if $writes }}, patch{{ end }}]}
  {{- end }}
  {{- if without $marks "credentials" "undo" }}
  # To see that a release really has objects in a namespace other than its own.
  - {apiGroups: [""], resources: [configmaps, serviceaccounts, services], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- range $group, $resources := include "guard.dataResources" . | fromJson }}
  - {apiGroups: [{{ quote $group }}], resources: {{ toJson $resources }}, verbs: [get]}
  {{- end }}
  {{- end }}
  {{- if has "protection" $marks }}
  {{- $deletes := and $writes (eq .Values.policy.mode "protect") }}
  # To mark data, and to finish an upgrade's deletion once it is approved. The own-writes policy holds it to that.
  {{- include "guard.dataRights" (list . (concat (list "get" "list" "watch") ($writes | ternary (list "patch") list) ($deletes | ternary (list "delete") list))) | indent 2 }}
  {{- if $deletes }}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [delete]}
  # To see that no later commit, which might want the object back, is on its way.
  - {apiGroups: [source.toolkit.fluxcd.io], resources: [gitrepositories, ocirepositories, buckets, externalartifacts], verbs: [get]}
  {{- end }}
  # To see whether a claim that was dropped is still mounted.
  - {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
  {{- end }}
  {{- if $sidecar.recordUninstalls }}
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  {{- end }}
  {{- range $sidecar.inventory }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
  {{- if $writes }}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, delete, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-sweep
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [{{ $name }}], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs], resourceNames: [{{ $name }}-sweep], verbs: [get]}
  {{- end }}
{{- $bindings := list (list "ClusterRole" $name $accounts) (list "Role" $name $accounts) }}
{{- if $writes }}
{{- $bindings = append $bindings (list "Role" (last $accounts) (rest $accounts)) }}
{{- end }}
{{- range $bindings }}
{{- $kind := index . 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ index . 1 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "guard.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 1 }}}
subjects:
  {{- range index . 2 }}
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
{{- end }}
{{- end }}
