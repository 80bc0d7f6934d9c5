{{- $name := include "guard.name" . }}
{{- $running := dict }}
{{- if .Release.IsUpgrade }}
{{- $running = lookup "apps/v1" "Deployment" .Release.Namespace $name }}
{{- end }}
{{- $container := first (dig "spec" "template" "spec" "containers" (list dict) $running) }}
{{- $before := has "--dry-run" ($container.args | default list) | ternary list ($container.args | default list) }}
{{- $kept := .Values.sidecar.dryRun | ternary "" (include "guard.marks" .) | splitList "," }}
{{- $dropped := list }}
{{- $shard := list }}
{{- range $before }}
{{- if hasPrefix "--selector=" . }}{{ $shard = list . }}{{ end }}
{{- if hasPrefix "--marks=" . }}
{{- range trimPrefix "--marks=" . | splitList "," | compact }}
{{- if not (has . $kept) }}{{ $dropped = append $dropped . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "unmark.metadata" }}
name: {{ include "guard.name" . }}-unmark
labels: {{- include "guard.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if $dropped }}
# This upgrade turns marks off. The hook runs afterwards, with rights of its own: before it, the old sidecar would mark again.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "unmark.metadata" . | indent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "unmark.metadata" . | indent 2 }}
rules:
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [list, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "unmark.metadata" . | indent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-unmark}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-unmark, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "unmark.metadata" . | indent 2 }}
    helm.sh/hook-weight: "1"
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "guard.labels" . | nindent 8 }}
        app.kubernetes.io/component: unmark
        {{- with .Values.sidecar.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}-unmark
      restartPolicy: Never
      {{- include "sidecar.pod" .Values.sidecar | nindent 6 }}
      containers:
        - name: unmark
          {{- include "sidecar.container" (set (deepCopy .Values.sidecar) "image" $container.image) | nindent 10 }}
          args: {{ concat (list "unmark" (printf "--marks=%s" (join "," $dropped))) $shard | toJson }}
{{- end }}
