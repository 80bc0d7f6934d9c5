{{- $hold := .Values.namespaceHold }}
{{- $sidecar := .Values.sidecar }}
{{- $byDefault := and $sidecar.enabled $sidecar.namespaceTeardown.enabled (not $sidecar.dryRun) }}
{{- $name := printf "%s-hold" (include "guard.name" .) }}
{{- $keptFor := "kept until Flux has uninstalled HelmRelease " }}
{{- $checks := 3 }}

{{- define "hold.scope" }}
# Never Fail: an API server that has not yet resolved the HelmRelease kind would refuse ordinary deletes.
failurePolicy: Ignore
matchConstraints:
  {{- with .namespaceSelector }}
  namespaceSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  # Only deletecollection has no name, so Helm, kubectl and the garbage collector are never held.
  # A match condition could say the same, but it would run once for every HelmRelease on every delete.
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

{{- if kindIs "invalid" $hold.enabled | ternary $byDefault $hold.enabled }}
---
# Keeps Helm's records, and what an uninstall runs with, until the HelmReleases that need them are gone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  {{- include "hold.scope" $hold | indent 2 }}
  paramKind: {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease}
  variables:
    - name: pending
      expression: >-
        ({{ include "cel.hasFluxFinalizer" "params" }} || {{ include "cel.fenced" "params" }})
        && !{{ include "cel.orphan" "params" }}
    # Flux clears status.storageNamespace when it gives up, and the fence may still need the record.
    - name: needsThisNamespace
      expression: >-
        params.metadata.namespace == request.namespace
        || ({{ include "cel.deleting" "params" }} && !has(params.spec.kubeConfig)
        && params.?status.?storageNamespace.orValue(params.spec.?storageNamespace.orValue('')) == request.namespace)
  validations:
    - expression: "!({{ include "cel.deleting" "namespaceObject" }} && variables.pending && variables.needsThisNamespace)"
      messageExpression: "'{{ $keptFor }}' + params.metadata.namespace + '/' + params.metadata.name"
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
---
# Keeps a hold that has begun while a restarted API server has not yet resolved the HelmRelease kind.
# It reads the namespace controller's own report. If that wording changes it stops holding; it cannot wedge.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-backstop
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  {{- include "hold.scope" $hold | indent 2 }}
  variables:
    - name: report
      expression: namespaceObject.?status.?conditions.orValue([]).filter(c, c.status == 'True')
    - name: remaining
      expression: variables.report.filter(c, c.type in ['NamespaceContentRemaining', 'NamespaceFinalizersRemaining'])
    - name: pending
      expression: >-
        variables.remaining.exists(c, c.message.contains('helmreleases.helm.toolkit.fluxcd.io'))
        && variables.remaining.exists(c, c.message.contains({{ include "cel.fluxFinalizer" . }})
        || c.message.contains({{ include "cel.fence" . }}))
    # A starting API server fails calls and leaves CRDs out of discovery, so one pass that shows no HelmRelease
    # proves nothing. The report quotes each refusal, which lets the refusals count the passes since.
    - name: failures
      expression: >-
        variables.report.filter(c, c.type == 'NamespaceDeletionDiscoveryFailure'
        || c.type == 'NamespaceDeletionContentFailure' && c.message.startsWith('Failed to delete all resource types'))
    - name: checksDone
      expression: >-
        {{ until (add1 $checks | int) | toJson }}.filter(n, n == 0
        || variables.failures.exists(c, c.message.contains('(check ' + string(n) + ' of {{ $checks }})'))).max()
    # No pass ever shows such a release, so counting would only hide its name.
    - name: heldFromElsewhere
      expression: >-
        variables.failures.exists(c, c.message.contains('{{ $keptFor }}')
        && !c.message.contains('{{ $keptFor }}' + request.namespace + '/'))
  validations:
    - expression: "!variables.pending"
      message: kept until the HelmReleases of this namespace are gone
      reason: Forbidden
    - expression: >-
        variables.pending || variables.failures.size() == 0 || variables.checksDone == {{ $checks }}
        || variables.heldFromElsewhere || {{ include "cel.deleting" "oldObject" }}
      messageExpression: >-
        'kept until it is certain that no HelmRelease is left (check ' + string(variables.checksDone + 1) + ' of {{ $checks }})'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-backstop
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-backstop
  validationActions: [Deny]
{{- end }}
