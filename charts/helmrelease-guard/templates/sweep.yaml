{{- if and .Values.sidecar.enabled (not .Values.sidecar.dryRun) }}
{{- $sidecar := .Values.sidecar }}
{{- $name := include "guard.name" . }}
{{- $timing := include "sidecar.timing" $sidecar | fromJson }}
# Nothing else would remove the fences once the sidecar and its RBAC are gone.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-sweep
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ $timing.job }}
  template:
    metadata:
      labels: {{- include "guard.labels" . | nindent 8 }}
        app.kubernetes.io/component: sweep
        {{- with $sidecar.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}-sweep
      restartPolicy: Never
      {{- include "sidecar.pod" $sidecar | nindent 6 }}
      containers:
        - name: sweep
          {{- include "sidecar.container" $sidecar | nindent 10 }}
          args:
            - sweep
            {{- include "sidecar.sharedArgs" . | nindent 12 }}
            - --deployment={{ $name }}
            - --history={{ $name }}-marks
            - --job={{ $name }}-sweep
            - --timeout={{ $timing.sweep }}s
{{- end }}
