{{- $name := include "guard.name" . }}
{{- $running := include "guard.running" . | fromJson }}
{{- $dropped := $running.marks }}
{{- range include "guard.writtenMarks" . | splitList "," }}
{{- $dropped = without $dropped . }}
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
  {{- include "guard.markedKinds" (list $dropped (list "list" "patch")) | indent 2 }}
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
          {{- include "sidecar.container" (set (deepCopy .Values.sidecar) "image" $running.image) | nindent 10 }}
          args: {{ concat (list "unmark" (printf "--marks=%s" (join "," $dropped))) $running.scope | toJson }}
{{- end }}
