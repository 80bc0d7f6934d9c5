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

{{/* Takes the name of a CEL variable. Without this, the refusal would ask for an entry that is there already. */}}
{{- define "protection.spent" -}}
({{ . }}.metadata.annotations[?'internal.helmrelease-guard.io/memory'].orValue('').contains('"spent"')
  ? 'A may-destroy entry above it is spent, since it was there first: take that out, let Flux apply that, and add it again. ' : '')
{{- end }}

{{- define "protection.confirms" }}
- expression: >-
    !('internal.helmrelease-guard.io/confirms' in oldObject.metadata.?annotations.orValue({})) || {{ include "cel.deleting" "oldObject" }}
    || {{ include "cel.policy" "oldObject" }} != 'uninstall'
  messageExpression: >-
    'deleting it would destroy what says confirm: ' + oldObject.metadata.annotations['internal.helmrelease-guard.io/confirms']
    + '. To go ahead, change the helmrelease-guard.io/deletion-policy there from confirm to uninstall'
  reason: Forbidden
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
        !({{ include "cel.has" (list "oldObject" "blocked-by") }}
          {{- if include "guard.protects" . }} || {{ include "cel.guarded" "oldObject" | replace "\n" "" }}{{ end }})
        || {{ include "cel.deleting" "oldObject" }}
        || {{ include "cel.policy" "oldObject" }} == 'uninstall'
      messageExpression: >-
        'deleting it would destroy or uninstall '
        + oldObject.metadata.annotations[?'helmrelease-guard.io/blocked-by'].orValue('the data in it') + '. '
        + {{ include "protection.spent" "oldObject" | replace "\n" "" }}
        + {{ include "protection.advice" "'namespace ' + oldObject.metadata.name" | replace "\n" "" }}
      reason: Forbidden
    {{- include "protection.confirms" . | indent 4 }}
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
    {{- include "protection.confirms" . | indent 4 }}
{{- include "protection.binding" (dict "root" . "name" (printf "%s-crd" $name)) }}
---
# The policies and the marks would outlive the sidecar, with nobody to take an approval in.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-home
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces]}
  validations:
    - expression: >-
        {{ include "cel.deleting" "oldObject" }} || {{ include "cel.policy" "oldObject" }} == 'uninstall'
      message: helmrelease-guard runs in it, and its rules would go on refusing. Uninstall the guard first
      reason: Forbidden
{{- include "protection.binding" (dict "root" . "name" (printf "%s-home" $name)) }}
---
# The policy module's refusal of a protected release, for when Kubewarden is broken or absent. The module is asked first.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-releases
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- range $key, $selector := pick .Values.policy "namespaceSelector" "objectSelector" }}
    {{- if $selector }}
    {{ $key }}: {{- toYaml $selector | nindent 6 }}
    {{- end }}
    {{- end }}
    resourceRules:
      - {apiGroups: [helm.toolkit.fluxcd.io], apiVersions: ["*"], operations: [DELETE], resources: [helmreleases]}
  matchConditions:
    - name: it-is-marked
      expression: >-
        {{ include "cel.has" (list "oldObject" "holds") }} || {{ include "cel.has" (list "oldObject" "blocked-by") }}
        || {{ include "cel.policy" "oldObject" }} == 'confirm'
  validations:
    - expression: >-
        {{ include "cel.deleting" "oldObject" }} || {{ include "cel.orphan" "oldObject" }}
        || {{ include "cel.policy" "oldObject" }} == 'uninstall' && !{{ include "cel.has" (list "oldObject" "blocked-by") }}
        || request.userInfo.username in ['system:serviceaccount:kube-system:namespace-controller', 'system:kube-controller-manager']
      messageExpression: >-
        'HelmRelease ' + oldObject.metadata.namespace + '/' + oldObject.metadata.name
        + ' is protected, and deleting it could destroy data. If this is a mistake, put it back in Git.'
        + ' To see how to go ahead or to keep what it installed: helmrelease-guard -n '
        + oldObject.metadata.namespace + ' why ' + oldObject.metadata.name
      reason: Forbidden
{{- include "protection.binding" (dict "root" . "name" (printf "%s-releases" $name)) }}
---
# Whatever else would delete a claim, a volume, a CRD or a database.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-data
  labels: {{- include "guard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- with .Values.policy.namespaceSelector }}
    namespaceSelector: {{- toYaml . | nindent 6 }}
    {{- end }}
    resourceRules: {{- include "guard.dataRules" (list . (list "DELETE")) | indent 6 }}
  matchConditions:
    - name: it-is-guarded
      expression: >-
        {{ include "cel.guarded" "oldObject" | replace "\n" "" }}
  variables:
    - {name: it, expression: dyn(oldObject)}
    - {name: owners, expression: "variables.it.metadata.?ownerReferences.orValue([]).map(owner, owner.kind)"}
    - {name: place, expression: "variables.it.metadata.?namespace.orValue('')"}
    - {name: id, expression: "(variables.place == '' ? '' : variables.place + '/') + variables.it.metadata.name"}
    # These two are stopped earlier, at the Namespace and at the owner. But a StatefulSet is never refused, so its
    # claims are. A scale-down hands a claim to its Pod.
    - name: follows
      expression: >-
        request.userInfo.username == 'system:serviceaccount:kube-system:namespace-controller'
        || request.userInfo.username in ['system:serviceaccount:kube-system:generic-garbage-collector', 'system:kube-controller-manager']
          && (!('StatefulSet' in variables.owners) || 'Pod' in variables.owners
            || variables.place != '' && has(namespaceObject.metadata.deletionTimestamp))
  validations:
    # A provisioner has destroyed the disk by the time that it deletes a Released volume.
    - expression: >-
        variables.follows
        || 'clusterctl.cluster.x-k8s.io/delete-for-move' in variables.it.metadata.annotations
        || request.resource.resource == 'persistentvolumes' && variables.it.?status.?phase.orValue('') == 'Released'
          && variables.it.spec.?persistentVolumeReclaimPolicy.orValue('') == 'Delete'
        {{- with .Values.protection.exemptUsers }}
        || request.userInfo.username.matches({{ include "cel.globs" . }})
        {{- end }}
      messageExpression: >-
        request.kind.kind + ' ' + variables.id + ' holds data. '
        + {{ include "protection.spent" "variables.it" | replace "\n" "" }}
        + ({{ include "cel.policy" "oldObject" }} == 'confirm'
          ? 'To go ahead, change its helmrelease-guard.io/deletion-policy from confirm to uninstall'
          : request.userInfo.username.startsWith('system:serviceaccount:')
          ? 'If this is a mistake, revert it. To go ahead, annotate what applies it with helmrelease-guard.io/may-destroy: '
            + request.kind.kind + '/' + variables.id
          : 'To go ahead, run this and delete it again: kubectl' + (variables.place == '' ? '' : ' -n ' + variables.place)
            + ' annotate ' + request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group)
            + ' ' + variables.it.metadata.name
            + ' helmrelease-guard.io/deletion-policy=uninstall --overwrite --field-manager=flux-client-side-apply')
      reason: Forbidden
{{- include "protection.binding" (dict "root" . "name" (printf "%s-data" $name)) }}
{{- end }}
