{{- if .Values.sidecar.enabled }}
{{- $sidecar := .Values.sidecar }}
{{- $timing := include "sidecar.timing" $sidecar | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "guard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  {{- /* A deleted claim waits while no sidecar leads. */}}
  replicas: {{ and (include "guard.undoes" .) (eq (int $sidecar.replicas) 1) | empty | ternary $sidecar.replicas 2 }}
  # The last Pod leads until the next has started.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "guard.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: sidecar
  template:
    metadata:
      labels: {{- include "guard.labels" . | nindent 8 }}
        app.kubernetes.io/component: sidecar
        {{- with $sidecar.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "guard.name" . }}
      terminationGracePeriodSeconds: {{ $timing.grace }}
      {{- include "sidecar.pod" $sidecar | nindent 6 }}
      containers:
        - name: sidecar
          {{- include "sidecar.container" $sidecar | nindent 10 }}
          args:
            - run
            {{- include "sidecar.sharedArgs" . | nindent 12 }}
            - --deployment={{ include "guard.name" . }}
            - --listen=[::]:8080
            - --shutdown-drain-timeout={{ $timing.drain }}s
            {{- include "sidecar.runSettings" . | include "sidecar.flags" | trim | nindent 12 }}
            - --record-uninstalls={{ $sidecar.recordUninstalls }}
            - {{ include "guard.durationFlag" (list "credential-timeout" "credentialHold.timeout" .Values.credentialHold.timeout) }}
            {{- if $sidecar.dryRun }}
            - --dry-run
            {{- else }}
            {{- include "policy.testFlags" . | trim | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          # It passes once admission enforces this revision of the chart, which is what Helm and Flux wait for.
          startupProbe:
            httpGet: {path: /startupz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 43200
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
{{- end }}
