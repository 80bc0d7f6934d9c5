{{- $hold := .Values.namespaceHold }}
{{- $name := printf "%s-hold" (include "guard.name" .) }}
{{- $byLabel := include "guard.writtenMarks" . | splitList "," | has "held" }}

{{/* Takes the namespaceSelector. */}}
{{- define "hold.scope" }}
matchConstraints:
  {{- with . }}
  namespaceSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  # Only deletecollection has no name, so Helm, kubectl and the garbage collector are never held.
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [DELETE]
      resources: [secrets, serviceaccounts, configmaps]
      resourceNames: [""]
    - apiGroups: [rbac.authorization.k8s.io]
      apiVersions: [v1]
      operations: [DELETE]
      resources: [roles, rolebindings]
      resourceNames: [""]
{{- end }}

{{- if and (include "guard.holdsNamespaces" .) $byLabel }}
{{- $selector := deepCopy ($hold.namespaceSelector | default dict) }}
{{- $held := dict "key" "helmrelease-guard.io/held" "operator" "Exists" }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $held) }}
---
# Keeps Helm's revisions, and what an uninstall runs with, until the HelmReleases that need them are gone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "guard.name" . }}-held
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- include "hold.scope" $selector | indent 2 }}
  validations:
    - expression: "!{{ include "cel.deleting" "namespaceObject" }}"
      messageExpression: >-
        'kept until Flux has uninstalled the HelmReleases that need this namespace. See helmrelease-guard status -A.'
        + ' If no sidecar runs, free it with: kubectl label namespace ' + request.namespace + ' helmrelease-guard.io/held-'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "guard.name" . }}-held
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  policyName: {{ include "guard.name" . }}-held
  validationActions: [Deny]
{{- end }}

{{- if and (include "guard.holdsNamespaces" .) (not $byLabel) }}
---
# The same with no sidecar. For this the API server keeps a copy of every HelmRelease.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  # Never Fail: an API server that has not yet resolved the HelmRelease kind would refuse ordinary deletes.
  failurePolicy: Ignore
  {{- include "hold.scope" $hold.namespaceSelector | indent 2 }}
  paramKind: {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease}
  variables:
    - name: pending
      expression: >-
        ({{ include "cel.hasFluxFinalizer" "params" }} || {{ include "cel.fenced" "params" }})
        && !{{ include "cel.orphan" "params" }}
    # Its uninstall waits for the Namespace to go, so a hold would only run out its timeout.
    - name: deletesThisNamespace
      expression: params.?status.?inventory.?entries.orValue([]).exists(e, e.id == '_' + request.namespace + '__Namespace')
    # Flux clears status.storageNamespace when it gives up, and the fence may still need the record.
    - name: needsThisNamespace
      expression: >-
        params.metadata.namespace == request.namespace
        || ({{ include "cel.deleting" "params" }} && !params.?spec.?kubeConfig.hasValue()
        && params.?status.?storageNamespace.orValue(params.?spec.?storageNamespace.orValue('')) == request.namespace
        && !variables.deletesThisNamespace)
  validations:
    - expression: "!({{ include "cel.deleting" "namespaceObject" }} && variables.pending && variables.needsThisNamespace)"
      messageExpression: "'kept until Flux has uninstalled HelmRelease ' + params.metadata.namespace + '/' + params.metadata.name"
      reason: Forbidden
{{- range prepend ($hold.releaseNamespaces | default list) "" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}{{ with . }}-for-{{ . }}{{ end }}
  labels: {{- include "guard.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  paramRef:
    {{- with . }}
    namespace: {{ quote . }}
    {{- end }}
    selector: {}
    parameterNotFoundAction: Allow
{{- end }}
{{- end }}
