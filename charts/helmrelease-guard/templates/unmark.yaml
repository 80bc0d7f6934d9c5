{{- /*
Marks outlast the values that asked for them. So a ConfigMap, the history, lists every set of marks that may be in the
cluster: an upgrade adds to it before it changes anything, and only a hook that has removed the stale ones cuts it short.
Helm does not own it, so a failed upgrade and a rollback leave it as it is. Flux refuses two hooks of one name.
*/}}
{{- define "unmark.hook" }}
labels: {{- include "guard.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: {{ .events }}
  helm.sh/hook-weight: {{ .weight | default 0 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation{{ if not .stays }},hook-succeeded{{ end }}
{{- end }}

{{/* It runs afterwards, with rights of its own: before, the old sidecar would mark again. */}}
{{- define "unmark.job" }}
{{- $root := .root }}
{{- $name := printf "%s-%s" (include "guard.name" $root) .suffix }}
{{- $history := printf "%s-marks" (include "guard.name" $root) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "unmark.hook" . | indent 2 }}
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "unmark.hook" . | indent 2 }}
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $history }}], verbs: [get, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [get, list, patch]}
  {{- if has "protection" .features }}
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [get, list, patch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  {{- include "guard.dataRights" (list $root (list "get" "list" "patch")) | indent 2 }}
  {{- end }}
  {{- include "guard.markedKinds" (list .features (list "get" "list" "patch")) | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "unmark.hook" . | indent 2 }}
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "unmark.hook" (set (omit . "weight") "weight" 1) | indent 2 }}
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace | quote }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "guard.labels" $root | nindent 8 }}
        app.kubernetes.io/component: unmark
        {{- with $root.Values.sidecar.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "sidecar.pod" $root.Values.sidecar | nindent 6 }}
      containers:
        - name: unmark
          {{- include "sidecar.container" (set (deepCopy $root.Values.sidecar) "image" .image) | nindent 10 }}
          args:
            - unmark
            - --namespace={{ $root.Release.Namespace }}
            - --history={{ $history }}
            {{- if eq .image $root.Values.sidecar.image }}
            - --data-kinds={{ include "guard.dataKinds" $root }}
            {{- end }}
            {{- with $root.Values.credentialHold.defaultServiceAccount }}
            - --default-service-account={{ . }}
            {{- end }}
            - --keep={{ include "guard.writtenMarks" $root }}
            - {{ printf "--selector=%s" ($root.Values.sidecar.selector | default "") | quote }}
{{- end }}

{{- /* Without a cluster, as in `helm template`, no hook would run. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $running := include "guard.running" . | fromJson }}
{{- $stored := (lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-marks" (include "guard.name" .))).data | default dict }}
{{- $image := .Values.sidecar.image | default $running.image | default $stored.image }}
{{- $marks := include "guard.writtenMarks" . }}
{{- $selector := .Values.sidecar.selector | default "" }}
{{- $wanted := dict "marks" $marks "selector" $selector "defaultServiceAccount" (.Values.credentialHold.defaultServiceAccount | default "") }}

{{- $shards := list }}
{{- $stale := list }}
{{- range $shard := concat (get $stored "history.json" | default "[]" | fromJsonArray) (list $running.shard $wanted) | uniq }}
{{- if $shard.marks }}{{ $shards = append $shards $shard }}{{ end }}
{{- range splitList "," $shard.marks | compact }}
{{- /* Shards share `in-use` and `undo`, so a new selector leaves none behind. */}}
{{- if or (not (splitList "," $marks | has .)) (and (ne $shard.selector $selector) (ne . "credentials") (ne . "undo")) }}
{{- $stale = append $stale . }}
{{- end }}
{{- end }}
{{- end }}

{{- if $shards }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "unmark.hook" (dict "root" . "events" "pre-upgrade" "stays" true) | indent 2 }}
  name: {{ include "guard.name" . }}-marks
  namespace: {{ .Release.Namespace | quote }}
data:
  history.json: {{ toJson $shards | quote }}
  image: {{ $image | quote }}
{{- end }}
{{- if toJson $shards | contains "credentials" }}
{{- /* A rollback hook is older than the values that it undoes, so its rights to credentials come with those values, and stay. */}}
{{- $rights := printf "%s-marks" (include "guard.name" .) }}
{{- $hook := include "unmark.hook" (dict "root" . "events" "pre-upgrade" "stays" true) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- $hook | indent 2 }}
  name: {{ $rights }}
rules: {{- include "guard.markedKinds" (list (list "credentials") (list "get" "list" "patch")) | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- $hook | indent 2 }}
  name: {{ $rights }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $rights }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "guard.name" . }}-rollback, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if $stale }}
{{- include "unmark.job" (dict "root" . "image" $image "suffix" "unmark" "events" "post-upgrade" "features" $stale) }}
{{- end }}
{{- if $image }}
{{- /* A rollback runs the hooks of the revision that it returns to, which cannot know what was turned on later. */}}
{{- include "unmark.job" (dict "root" . "image" $image "suffix" "rollback" "events" "post-rollback" "features" (list "protection" "undo")) }}
{{- end }}
{{- end }}
