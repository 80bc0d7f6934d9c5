{{- $name := include "guard.name" . }}
# The commands read this, so that they judge as the sidecar does. Each key is one of its flags.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-settings
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
data:
  {{- include "sidecar.settings" . | nindent 2 }}
  {{- include "sidecar.runSettings" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-published
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-settings, {{ $name }}-state], verbs: [get]}
---
# The URL serves nothing. It shows among every user's own rules, where no tenant can put one, and says where the settings are.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-published
  labels: {{- include "guard.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: ["/helmrelease-guard/{{ .Release.Namespace }}/{{ $name }}-settings"], verbs: [get]}
{{- range list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}-published
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "guard.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}-published}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
