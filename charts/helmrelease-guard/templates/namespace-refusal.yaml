{{- if .Values.namespaceRefusal.enabled }}
{{- $name := printf "%s-teardown-first" (include "guard.name" .) }}
# Delete hooks cannot run in a terminating namespace, so a labelled one must be emptied first.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease}
  matchConstraints:
    objectSelector:
      matchLabels: {helmrelease-guard.io/teardown-first: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces]}
  validations:
    - expression: >-
        {{ include "cel.deleting" "oldObject" }}
        || !({{ include "cel.hasFluxFinalizer" "params" }} || {{ include "cel.fenced" "params" }})
      messageExpression: >-
        'it is labelled teardown-first and still holds HelmRelease ' + params.metadata.name
        + ', whose delete hooks could not run. Run: helmrelease-guard teardown -n ' + oldObject.metadata.name
        + ' --delete-namespace'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
