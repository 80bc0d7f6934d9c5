{{- $marks := include "guard.writtenMarks" . | splitList "," | compact }}
{{- $protects := has "protection" $marks }}
{{- if or $protects (has "undo" $marks) }}
{{- $name := include "guard.name" . }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace $name }}
{{- $isKept := "metadata.?labels[?'helmrelease-guard.io/undo'].orValue('') == variables.before.metadata.uid" }}
# The two writes with which a fault in the sidecar could destroy data. Admission sees a write only after every webhook
# has changed it, so a comparison of whole objects would blame the sidecar for another controller's changes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-own-writes
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [persistentvolumes]}
      {{- if $protects }}
      {{- include "guard.dataRules" (list . (list "DELETE")) | indent 6 }}
      - {apiGroups: [helm.toolkit.fluxcd.io], apiVersions: ["*"], operations: [DELETE], resources: [helmreleases]}
      {{- end }}
  matchConditions:
    - name: by-the-sidecar
      expression: request.userInfo.username in {{ list $account (printf "%s-sweep" $account) | toJson }}
  variables:
    - {name: before, expression: dyn(oldObject)}
    - {name: after, expression: dyn(object)}
    - {name: policies, expression: "[variables.before, variables.after].map(side, side.spec.persistentVolumeReclaimPolicy)"}
  validations:
    # Undo labels a volume in the write that takes it from Delete to Retain.
    - expression: >-
        request.operation != 'UPDATE' || (variables.before.{{ $isKept }}
          ? variables.policies[1] == variables.policies[0] || variables.policies[1] in ['Delete', 'Retain']
          : variables.after.{{ $isKept }}
          ? variables.policies == ['Delete', 'Retain']
          : variables.policies[1] == variables.policies[0] || variables.policies[1] == 'Retain')
      message: helmrelease-guard may give the policy Delete only to a volume that it has itself kept
      reason: Forbidden
    - expression: >-
        request.operation != 'DELETE'
        || {{ include "cel.stamped" (list "variables.before" "internal.helmrelease-guard.io/left-behind") }}
          && 'internal.helmrelease-guard.io/kept' in variables.before.metadata.annotations
          && (request.resource.resource == 'helmreleases'
            || {{ include "cel.stamped" (list "variables.before" "internal.helmrelease-guard.io/freed") }})
          && request.resource.resource != 'customresourcedefinitions'
          && dyn(request.options).?preconditions.?uid.orValue('') == variables.before.metadata.uid
          && dyn(request.options).?preconditions.?resourceVersion.orValue('') == variables.before.metadata.resourceVersion
      message: helmrelease-guard may delete only what it has left behind and freed, in the version that it read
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
