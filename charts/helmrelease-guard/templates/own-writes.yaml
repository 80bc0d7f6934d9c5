{{- if and (include "guard.marks" .) (not .Values.sidecar.dryRun) }}
{{- $name := include "guard.name" . }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace $name }}
# RBAC cannot narrow a patch to a few keys.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-own-writes
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces]}
  matchConditions:
    - name: by-the-sidecar
      expression: request.userInfo.username in {{ list $account (printf "%s-sweep" $account) | toJson }}
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - expression: >-
        [variables.before, variables.after].all(side, side.all(key, variables.before[?key] == variables.after[?key]
        || key == 'helmrelease-guard.io/blocked-by' || key.startsWith('internal.helmrelease-guard.io/blockers')))
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.?spec == oldObject.?spec
      message: helmrelease-guard may change only its own marks here
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-own-writes
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-own-writes
  validationActions: [Deny]
{{- end }}
