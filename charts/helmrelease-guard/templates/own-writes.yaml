{{- $marks := include "guard.writtenMarks" . | splitList "," | compact }}
{{- if $marks }}
{{- $name := include "guard.name" . }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace $name }}
{{- $protects := has "protection" $marks }}
{{- $undoes := has "undo" $marks }}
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
      {{- if without $marks "held" "undo" }}
      - {apiGroups: [kustomize.toolkit.fluxcd.io], apiVersions: ["*"], operations: [UPDATE], resources: [kustomizations]}
      {{- end }}
      {{- if $protects }}
      {{- include "guard.dataRules" (list . (list "UPDATE" "DELETE")) | indent 6 }}
      - {apiGroups: [helm.toolkit.fluxcd.io], apiVersions: ["*"], operations: [DELETE], resources: [helmreleases]}
      {{- else if $undoes }}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [persistentvolumeclaims, persistentvolumes]}
      {{- end }}
      {{- if include "guard.repairs" . }}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}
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
    {{- if include "guard.repairs" . }}
    - name: not-a-repair
      expression: >-
        !(request.resource.resource == 'secrets' && dyn(oldObject).type == 'helm.sh/release.v1'
          && oldObject.metadata.?labels.?status.orValue('') == 'uninstalling' && object.metadata.?labels.?status.orValue('') == 'failed')
    {{- end }}
  variables:
    - {name: before, expression: dyn(oldObject)}
    - {name: after, expression: dyn(object)}
    - {name: sides, expression: "[variables.before, variables.after]"}
    - name: credential
      expression: >-
        request.resource.group in ['', 'rbac.authorization.k8s.io']
        && !(request.resource.resource in ['namespaces', 'persistentvolumeclaims', 'persistentvolumes'])
    {{- $data := list "helmrelease-guard.io/protected" "helmrelease-guard.io/may-destroy-uids" "internal.helmrelease-guard.io/freed" "internal.helmrelease-guard.io/kept" "internal.helmrelease-guard.io/left-behind" }}
    - name: marks
      expression: >-
        (variables.credential ? [] : {{ $protects | ternary $data list | toJson }})
        + (request.resource.resource == 'kustomizations' ? ['reconcile.fluxcd.io/requestedAt', 'helmrelease-guard.io/blocked-by'] : [])
        + (request.resource.resource == 'namespaces' ? ['helmrelease-guard.io/blocked-by'] : [])
    # It writes Helm's keep together with a note that it has, and removes only one that has that note.
    - name: keeper
      expression: >-
        variables.after.metadata.?annotations[?'helm.sh/resource-policy'].hasValue() ? variables.after : variables.before
    - name: keeps
      expression: >-
        {{ $protects }} && !variables.credential
        && variables.keeper.metadata.?annotations[?'helm.sh/resource-policy'].orValue('') == 'keep'
        && variables.keeper.metadata.?annotations[?'internal.helmrelease-guard.io/kept'].orValue('') == 'helm'
    {{- $label := "metadata.?labels[?'helmrelease-guard.io/undo'].orValue('')" }}
    # Only a volume that it has itself taken from Delete to Retain can it give back to Delete.
    - name: undoes
      expression: >-
        {{ $undoes }} && request.resource.resource == 'persistentvolumes'
        && (variables.before.{{ $label }} == variables.before.metadata.uid
          || variables.after.{{ $label }} == variables.before.metadata.uid
            && variables.sides.map(side, side.spec.persistentVolumeReclaimPolicy) == ['Delete', 'Retain'])
        && variables.after.spec.persistentVolumeReclaimPolicy in ['Delete', 'Retain']
        && variables.sides.all(side, side.spec.all(key,
          key == 'persistentVolumeReclaimPolicy' || variables.before.spec[?key] == variables.after.spec[?key]))
  validations:
    - expression: >-
        request.operation == 'DELETE' || variables.sides.all(side,
          side.all(key, key == 'metadata' || variables.before[?key] == variables.after[?key] || key == 'spec' && variables.undoes)
          && side.metadata.?annotations.orValue({}).all(key,
            variables.before.metadata.?annotations[?key] == variables.after.metadata.?annotations[?key]
            || key in variables.marks
            || request.resource.resource == 'kustomizations' && key.startsWith('helmrelease-guard.io/suspend')
              && !variables.after.spec.?suspend.orValue(false) && !variables.after.metadata.?annotations[?key].hasValue()
            || key in ['internal.helmrelease-guard.io/undo', 'internal.helmrelease-guard.io/restored-to'] && variables.undoes
            || key == 'helm.sh/resource-policy' && variables.keeps
            || request.resource.resource == 'namespaces' && key.startsWith('internal.helmrelease-guard.io/blockers'))
          && side.metadata.?labels.orValue({}).all(key,
            variables.before.metadata.?labels[?key] == variables.after.metadata.?labels[?key]
            || key in ['helmrelease-guard.io/undo', 'velero.io/exclude-from-backup'] && variables.undoes
            {{- if has "held" $marks }}
            || request.resource.resource == 'namespaces' && key == 'helmrelease-guard.io/held'
            {{- end }})
          && side.metadata.?finalizers.orValue([]).all(name,
            variables.sides.all(other, name in other.metadata.?finalizers.orValue([]))
            {{- if $undoes }}
            || name == 'helmrelease-guard.io/undo' && request.resource.resource == 'persistentvolumeclaims'
            {{- end }}
            {{- if has "credentials" $marks }}
            || name == 'helmrelease-guard.io/in-use' && variables.credential
            {{- end }}))
        && variables.after.metadata.?ownerReferences.orValue([]).all(owner, owner in variables.before.metadata.?ownerReferences.orValue([]))
        && variables.before.metadata.?ownerReferences.orValue([]).all(owner,
          owner in variables.after.metadata.?ownerReferences.orValue([])
          || request.resource.resource == 'persistentvolumeclaims' && owner.kind == 'StatefulSet')
      message: helmrelease-guard may change only its own marks here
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
