{{- $marks := include "guard.writtenMarks" . | splitList "," | compact }}
{{- if $marks }}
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
      {{- if without $marks "held" }}
      - {apiGroups: [kustomize.toolkit.fluxcd.io], apiVersions: ["*"], operations: [UPDATE], resources: [kustomizations]}
      {{- end }}
      {{- if has "credentials" $marks }}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [serviceaccounts, secrets, configmaps]}
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [roles, rolebindings, clusterroles, clusterrolebindings]
      {{- end }}
  matchConditions:
    - name: by-the-sidecar
      expression: request.userInfo.username in {{ list $account (printf "%s-sweep" $account) | toJson }}
    - name: not-its-own-config-map
      expression: "!(request.resource.resource == 'configmaps' && request.namespace == {{ squote .Release.Namespace }})"
    {{- if .Values.sidecar.recovery.enabled }}
    - name: not-a-repair
      expression: "!(request.resource.resource == 'secrets' && dyn(oldObject).type == 'helm.sh/release.v1')"
    {{- end }}
  variables:
    - {name: before, expression: dyn(oldObject)}
    - {name: after, expression: dyn(object)}
    - {name: sides, expression: "[variables.before, variables.after]"}
  validations:
    - expression: >-
        variables.sides.all(side,
          side.all(key, key == 'metadata' || variables.before[?key] == variables.after[?key])
          && side.metadata.?annotations.orValue({}).all(key,
            variables.before.metadata.?annotations[?key] == variables.after.metadata.?annotations[?key]
            || request.resource.resource == 'kustomizations' && key in ['reconcile.fluxcd.io/requestedAt', 'helmrelease-guard.io/blocked-by']
            || request.resource.resource == 'namespaces'
              && (key == 'helmrelease-guard.io/blocked-by' || key.startsWith('internal.helmrelease-guard.io/blockers')))
          && side.metadata.?labels.orValue({}).all(key,
            variables.before.metadata.?labels[?key] == variables.after.metadata.?labels[?key]
            {{- if has "held" $marks }}
            || request.resource.resource == 'namespaces' && key == 'helmrelease-guard.io/held'
            {{- end }})
          && side.metadata.?finalizers.orValue([]).all(name,
            variables.sides.all(other, name in other.metadata.?finalizers.orValue([]))
            || name == 'helmrelease-guard.io/in-use' && !(request.resource.resource in ['namespaces', 'kustomizations'])))
        && variables.before.metadata.?ownerReferences == variables.after.metadata.?ownerReferences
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
