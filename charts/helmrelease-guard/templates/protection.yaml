{{- define "protection.binding" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "guard.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: {{ eq .root.Values.policy.mode "protect" | ternary "[Deny]" "[Warn, Audit]" }}
{{- end }}

{{/* Takes how kubectl names the object, as a CEL string. */}}
{{- define "protection.advice" -}}
(request.userInfo.username.startsWith('system:serviceaccount:')
  ? 'If this is a mistake, put it back in Git. To go ahead, put it back with the annotation'
    + ' helmrelease-guard.io/deletion-policy: uninstall, let Flux apply that, and remove it again'
  : 'To go ahead, run this and delete it again: kubectl annotate ' + {{ . }}
    + ' helmrelease-guard.io/deletion-policy=uninstall --overwrite --field-manager=flux-client-side-apply')
{{- end }}

{{- $name := include "guard.name" . }}
{{- $marks := include "guard.writtenMarks" . | splitList "," | compact }}
{{- if or (include "guard.protects" .) .Values.ordering.enabled (has "held" $marks) }}
---
# A prune goes on after a refusal, and deletes the Namespace next.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-namespaces
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- with .Values.policy.namespaceSelector }}
    namespaceSelector: {{- toYaml . | nindent 6 }}
    {{- end }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces]}
  validations:
    - expression: >-
        !{{ include "cel.has" (list "oldObject" "blocked-by") }}
        || {{ include "cel.deleting" "oldObject" }}
        || {{ include "cel.policy" "oldObject" }} == 'uninstall'
      messageExpression: >-
        'deleting it would destroy or uninstall ' + oldObject.metadata.annotations['helmrelease-guard.io/blocked-by'] + '. '
        + {{ include "protection.advice" "'namespace ' + oldObject.metadata.name" | replace "\n" "" }}
      reason: Forbidden
{{- include "protection.binding" (dict "root" . "name" (printf "%s-namespaces" $name)) }}
{{- end }}
{{- if include "guard.protects" . }}
---
# One that was deleted and then refused its prune would stay Terminating after the revert, with its other releases gone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-kustomizations
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- with .Values.policy.namespaceSelector }}
    namespaceSelector: {{- toYaml . | nindent 6 }}
    {{- end }}
    resourceRules:
      - {apiGroups: [kustomize.toolkit.fluxcd.io], apiVersions: ["*"], operations: [DELETE], resources: [kustomizations]}
  variables:
    - {name: choice, expression: "oldObject.?spec.?deletionPolicy.orValue('')"}
    - name: prunes
      expression: >-
        !{{ include "cel.suspended" "oldObject" }} && variables.choice != 'Orphan'
        && (variables.choice in ['Delete', 'WaitForTermination'] || oldObject.?spec.?prune.orValue(false))
  validations:
    # The namespace controller cannot choose, and refusing it would leave the namespace stuck.
    - expression: >-
        !{{ include "cel.has" (list "oldObject" "blocked-by") }} || !variables.prunes
        || {{ include "cel.deleting" "oldObject" }}
        || {{ include "cel.policy" "oldObject" }} == 'uninstall'
        || request.userInfo.username in ['system:serviceaccount:kube-system:namespace-controller', 'system:kube-controller-manager']
      messageExpression: >-
        'its prune would be refused at ' + oldObject.metadata.annotations['helmrelease-guard.io/blocked-by']
        + ', and would never end. If this is a mistake, put it back in Git. To keep what it applied, give it'
        + ' spec.deletionPolicy: Orphan. To go ahead, settle those first, each as helmrelease-guard why says.'
        + ' To see all that would go: helmrelease-guard preview --kustomization '
        + oldObject.metadata.namespace + '/' + oldObject.metadata.name
      reason: Forbidden
{{- include "protection.binding" (dict "root" . "name" (printf "%s-kustomizations" $name)) }}
---
# Deleting a CRD deletes its objects without admission.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-crd
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [customresourcedefinitions]}
  validations:
    # A deletion by label has no name in its request, so the object is asked.
    - expression: >-
        !(oldObject.metadata.name in ['helmreleases.helm.toolkit.fluxcd.io', 'kustomizations.kustomize.toolkit.fluxcd.io'])
        || {{ include "cel.deleting" "oldObject" }}
        || {{ include "cel.policy" "oldObject" }} == 'uninstall'
      messageExpression: >-
        'deleting it would delete every ' + oldObject.spec.names.kind + ' in the cluster, and so uninstall protected releases too. '
        + {{ include "protection.advice" "'crd ' + oldObject.metadata.name" | replace "\n" "" }}
      reason: Forbidden
{{- include "protection.binding" (dict "root" . "name" (printf "%s-crd" $name)) }}
{{- end }}
