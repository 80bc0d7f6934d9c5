{{- if .Values.namespaceRefusal.enabled }}
{{- $name := printf "%s-teardown-first" (include "guard.name" .) }}
{{- $byLabel := include "guard.writtenMarks" . | splitList "," | has "held" }}
# Delete hooks cannot run in a terminating namespace, so a labelled one must be emptied first.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- if not $byLabel }}
  paramKind: {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease}
  {{- end }}
  matchConstraints:
    objectSelector:
      matchLabels: {helmrelease-guard.io/teardown-first: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces]}
  validations:
    - expression: >-
        {{ include "cel.deleting" "oldObject" }}
        {{- if $byLabel }}
        || !('helmrelease-guard.io/held' in oldObject.metadata.labels)
        {{- else }}
        || !({{ include "cel.hasFluxFinalizer" "params" }} || {{ include "cel.fenced" "params" }})
        {{- end }}
      messageExpression: >-
        'it is labelled teardown-first and still holds ' + {{ $byLabel | ternary "'HelmReleases'" "'HelmRelease ' + params.metadata.name" }}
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
  {{- if not $byLabel }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
