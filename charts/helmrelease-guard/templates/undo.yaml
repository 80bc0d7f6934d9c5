{{- if include "guard.undoes" . }}
{{- $name := printf "%s-kept" (include "guard.name" .) }}
# Deleting the object of a volume whose policy is Retain would leak its disk. There is no objectSelector, which
# the API server would parse anew for every write of any kind.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [persistentvolumes]}
  validations:
    - expression: >-
        oldObject.metadata.?labels[?'helmrelease-guard.io/undo'].orValue('') != oldObject.metadata.uid
        || oldObject.spec.persistentVolumeReclaimPolicy != 'Retain'
        || {{ include "cel.deleting" "oldObject" }} || {{ include "cel.policy" "oldObject" }} == 'uninstall'
      message: >-
        undo keeps this volume, and deleting its object would leak its disk. To free both, find it with
        helmrelease-guard volumes -A, and run helmrelease-guard purge
      reason: Forbidden
{{- include "protection.binding" (dict "root" . "name" $name) }}
{{- end }}
