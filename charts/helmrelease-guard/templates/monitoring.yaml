{{- $sidecar := .Values.sidecar }}
{{- $ours := printf `namespace=%q, pod=~"%s-[^-]+-[^-]+"` .Release.Namespace (include "guard.name" .) }}
{{- if and $sidecar.enabled $sidecar.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "guard.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
    {{- with $sidecar.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{- $dashboard := .Files.Get "dashboard.yaml" | replace "OURS" $ours | replace "NAME" (include "guard.name" .) | fromYaml }}
  {{- $_ := printf "%s/%s" .Release.Namespace .Release.Name | sha256sum | trunc 16 | set $dashboard "uid" }}
  {{ include "guard.name" . }}.json: {{ toJson $dashboard | quote }}
{{- end }}
{{- if and $sidecar.enabled $sidecar.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "guard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
    {{- with $sidecar.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "guard.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: sidecar
  podMetricsEndpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if and $sidecar.enabled $sidecar.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "guard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guard.labels" . | nindent 4 }}
    {{- with $sidecar.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: helmrelease-guard
      rules:
        - alert: HelmReleaseLeftBehind
          expr: sum by (outcome) (increase(helmrelease_guard_outcomes_total{ {{- $ours }}, outcome=~"leaked|abandoned|unverified"}[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: A HelmRelease was deleted with no proof of an uninstall. Run helmrelease-guard audit -A.
        - alert: HelmReleaseDeletionStuck
          expr: max(helmrelease_guard_oldest_deletion_seconds{ {{- $ours }}}) > {{ int $sidecar.alerts.stuckDeletionSeconds }}
          labels: {severity: warning}
          annotations:
            summary: A HelmRelease deletion is not ending. Run helmrelease-guard status -A, then why.
        - alert: HelmReleaseSuspensionOverdue
          expr: >-
            max(helmrelease_guard_overdue_releases{ {{- $ours }}}) > 0
            or max(helmrelease_guard_overdue_kustomizations{ {{- $ours }}}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A suspension has passed its deadline. Find its owner with helmrelease-guard status -A.
        - alert: HelmReleaseSuspensionOwnerless
          expr: max(helmrelease_guard_ownerless_releases{ {{- $ours }}}) > 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: A suspended HelmRelease has no owner. Run helmrelease-guard status -A.
        {{- if not $sidecar.dryRun }}
        {{- if .Values.credentialHold.enabled }}
        - alert: HelmReleaseCredentialHeld
          # With no leader, nothing lets a deleted credential go, and nothing reports one.
          expr: >-
            max(helmrelease_guard_oldest_credential_hold_seconds{ {{- $ours }}}) > {{ int $sidecar.alerts.heldCredentialSeconds }}
            or absent(helmrelease_guard_leader{ {{- $ours }}} == 1)
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: A deleted credential still works, or no sidecar is there to let one go. Run helmrelease-guard status -A.
        {{- end }}
        {{- if include "guard.protects" . }}
        - alert: HelmReleaseDataLeftBehind
          expr: max(helmrelease_guard_left_behind_objects{ {{- $ours }}}) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: An upgrade dropped data, so an app may be running on an empty volume. Run helmrelease-guard status -A, then why.
        {{- end }}
        {{- if or .Values.policy.enabled (include "guard.protects" .) }}
        - alert: HelmReleaseGuardNotEnforcing
          expr: >-
            max(helmrelease_guard_enforcement{ {{- $ours }}, state=~"{{ if eq .Values.policy.mode "protect" }}monitoring|{{ end }}absent|unreachable|unknown"}) > 0
            or max(helmrelease_guard_missing_rights{ {{- $ours }}}) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: An admission rule is not at work, or the sidecar lacks a right. Run helmrelease-guard check.
        {{- end }}
        {{- if include "guard.undoes" . }}
        - alert: HelmReleaseKeptVolumeExpiring
          expr: max(helmrelease_guard_unapproved_expiring_volumes{ {{- $ours }}}) > 0
          labels: {severity: warning}
          annotations:
            summary: A deleted volume whose loss nobody approved is about to expire. Run helmrelease-guard volumes -A.
        - alert: HelmReleaseKeptVolumesLarge
          expr: max(helmrelease_guard_kept_bytes{ {{- $ours }}}) > {{ int $sidecar.alerts.keptGibibytes }} * 2^30
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Undo holds a lot of storage. Run helmrelease-guard volumes -A, then purge.
        - alert: HelmReleaseVolumeNotKept
          expr: sum(increase(helmrelease_guard_volumes_not_kept_total{ {{- $ours }}}[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: A volume was deleted for good, though undo is on. Its claim's Event VolumeNotKept says why.
        {{- end }}
        - alert: HelmReleaseGuardMarksStalled
          expr: max(helmrelease_guard_oldest_unwritten_mark_seconds{ {{- $ours }}}) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The sidecar cannot keep its marks up to date, so new data may be unprotected. Its log says why.
        - alert: HelmReleaseGuardNoLeader
          expr: absent(helmrelease_guard_leader{ {{- $ours }}} == 1)
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: No sidecar leads, so data that is installed now is unguarded, and fenced HelmReleases cannot finish deleting.
        {{- end }}
{{- end }}
