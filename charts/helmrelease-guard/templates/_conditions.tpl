{{/*
When the API server calls the module. Each takes the settings. A condition may match more than its
rule acts on, and never less: rig/tests/scenarios/conditions.rs compares them with the module.
*/}}

{{/*
False for a write that the CRD's schema will refuse, with a message that names the field. CEL's && is then false even if
its other side fails, whose error would quote all of it. It comes last, so that an ordinary write does not pay for it.
Takes whether a null passes: it must for the guard, since any later webhook's patch makes the API server drop the null,
and accept the rest.
*/}}
{{- define "match.wellTyped" -}}
{{- $null := . | ternary " || f.value() == null" "" -}}
{{- $fields := dict
  "bool" (list ".?suspend")
  "map" (list "" ".?chart" ".?chart.?spec" ".?chart.?spec.?sourceRef" ".?upgrade")
  "string" (list ".?releaseName" ".?targetNamespace" ".?storageNamespace" ".?chart.?spec.?chart"
    ".?chart.?spec.?sourceRef.?kind" ".?upgrade.?chartNameChangeStrategy") -}}
request.operation == 'DELETE'
{{- range $type, $paths := $fields }}
  {{ eq $type "bool" | ternary "||" "&&" }} [object.?spec{{ join ", object.?spec" $paths }}]
    .all(f, !f.hasValue(){{ $null }} || type(f.value()) == {{ $type }})
{{- end }}
{{- end -}}

{{/* Takes a list: the policy's name and its condition. A probe goes only to the webhook that it names. */}}
{{- define "match.probeOr" -}}
{{- $probe := include "cel.annotation" (list "object" "probe") -}}
request.dryRun && request.operation == 'UPDATE' && {{ $probe }} != ''
? {{ $probe }} == {{ index . 0 | squote }}
: ({{ index . 1 }})
{{- end -}}

{{/* The rules that prevent a leak or a wrong uninstall. They fail closed. */}}
{{- define "match.guard" -}}
request.operation == 'DELETE' ? ({{ include "match.intent" . }})
: oldObject == null ? ({{ include "match.own" . }})
: {{ include "cel.deleting" "oldObject" }} ? ({{ include "match.deleting" . }})
: (!{{ include "cel.suspended" "oldObject" }} && {{ include "match.own" . }})
  || ({{ include "match.keep" . }})
  || ({{ include "match.lostChoice" . }})
  || ({{ include "match.overwrittenStamp" . }})
  || ({{ include "match.reinstall" . }})
{{- end -}}

{{- define "match.intent" -}}
{{- $policy := include "cel.policy" "oldObject" -}}
!{{ include "cel.deleting" "oldObject" }} && (
  {{ include "cel.has" (list "oldObject" "blocked-by") }} && !{{ include "cel.orphan" "oldObject" }} ? true
  : {{ include "cel.has" (list "oldObject" "needed-by") }} && !{{ include "cel.orphan" "oldObject" }}
    && oldObject.metadata.annotations[?'helmrelease-guard.io/ignore-dependents'].orValue('').trim().lowerAscii() != 'true' ? true
  : {{ $policy }} == '' && {{ include "cel.has" (list "oldObject" "holds") }} ? true
  : {{ $policy }} == ''
  {{- if eq .requireDeletionPolicy "never" }}
  ? false
  {{- else }}
  ? {{ include "cel.suspended" "oldObject" }}
  {{- if eq .requireDeletionPolicy "unowned" }} && !{{ include "cel.has" (list "oldObject" "suspended-by") }}{{ end }}
  {{- end }}
  : {{ $policy }} != 'uninstall'
    && !{{ include "cel.orphan" "oldObject" }})
{{- end -}}

{{- define "match.own" -}}
{{- if .requireOwner -}}
{{ include "cel.suspended" "object" }} && !{{ include "cel.owned" (list "object" .) }}
{{- else -}}
false
{{- end -}}
{{- end -}}

{{- define "match.keep" -}}
{{ include "cel.suspended" "object" }} && {{ include "cel.dropped" . }}
  && {{ include "cel.policy" "object" }} != 'orphan'
{{- end -}}

{{/* The one annotation whose loss during an outage would turn a keep into an uninstall. */}}
{{- define "match.lostChoice" -}}
{{- $before := include "cel.policy" "oldObject" -}}
{{ include "cel.suspended" "oldObject" }} && {{ include "cel.suspended" "object" }}
  && {{ include "cel.policy" "object" }} == ''
  && ({{ $before }} in ['orphan', 'confirm'] || {{ $before }} == 'uninstall' && {{ include "cel.has" (list "oldObject" "deletion-policy-via") }})
{{- end -}}

{{/* Only the module takes the stamp off. If it stayed, the next resume would clear the new choice as a claim's. */}}
{{- define "match.overwrittenStamp" -}}
{{- $policy := include "cel.policy" "object" -}}
{{ include "cel.has" (list "oldObject" "deletion-policy-via") }} && {{ include "cel.has" (list "object" "deletion-policy-via") }}
  && {{ $policy }} in ['orphan', 'confirm'] && {{ $policy }} != {{ include "cel.policy" "oldObject" }}
{{- end -}}

{{/* An edit of what the identity is made from, or a resume with a spec that is not what is installed. */}}
{{- define "match.reinstall" -}}
{{- $chart := "%s.?spec.?chart.?spec.?%s.orValue('')" -}}
{{- $newest := "oldObject.status.history[0]" -}}
{{- $target := include "cel.field" (list "object" "?spec.?targetNamespace" "''") -}}
({{ include "cel.has" (list "oldObject" "blocked-by") }}
  || ({{ include "cel.kept" "oldObject" }} || {{ include "cel.kept" "object" }} || {{ include "cel.has" (list "object" "holds") }})
    && ({{ include "cel.policy" "object" }} != 'uninstall' || {{ include "cel.suspended" "oldObject" }}))
  && oldObject.?status.?history.orValue([]).size() > 0
  && (['releaseName', 'targetNamespace', 'storageNamespace'].exists(k,
      {{ include "cel.field" (list "object" "?spec[?k]" "''") }} != oldObject.?spec[?k].orValue(''))
    {{- range list "chart" "sourceRef.?kind" }}
    || {{ printf $chart "object" . }} != {{ printf $chart "oldObject" . }}
    {{- end }}
    || object.?spec.?upgrade.?chartNameChangeStrategy.orValue('') != oldObject.?spec.?upgrade.?chartNameChangeStrategy.orValue('')
    || {{ include "cel.suspended" "oldObject" }} && !{{ include "cel.suspended" "object" }} && (
      object.?spec.?releaseName.orValue(({{ $target }} == '' ? '' : {{ $target }} + '-') + object.metadata.name) != {{ $newest }}.name
      || object.?spec.?targetNamespace.orValue(request.namespace) != {{ $newest }}.namespace
      || object.?spec.?storageNamespace.orValue(request.namespace) != oldObject.status.?storageNamespace.orValue('')
      || {{ printf $chart "object" "sourceRef.?kind" }} == 'HelmRepository' && {{ printf $chart "object" "chart" }} != {{ $newest }}.chartName))
{{- end -}}

{{- define "match.deleting" -}}
{{- $policy := include "cel.policy" "object" -}}
!{{ include "cel.orphan" "object" }} && (
  {{ include "cel.suspended" "oldObject" }} || {{ include "cel.suspended" "object" }}
  || (!({{ $policy }} in ['', 'uninstall'])
    && {{ $policy }} != {{ include "cel.policy" "oldObject" }})
  || ({{ include "match.hold" . }}))
{{- end -}}

{{- define "match.hold" -}}
{{ include "cel.pending" "oldObject" }}
  && ({{ include "cel.dropped" . }} || !{{ include "cel.pending" "object" }})
  && !{{ include "cel.fluxIsDone" "oldObject" }}
{{- end -}}

{{/* The rules that keep a suspension's annotations tidy. They fail open. */}}
{{- define "match.bookkeeping" -}}
{{- $suspended := include "cel.suspended" "object" -}}
{{- $approver := include "cel.annotation" (list "object" "approved-via") -}}
oldObject == null
? {{ $suspended }} || {{ include "cel.policy" "object" }} != ''
  || {{ include "cel.until" "object" }} != '' || {{ $approver }} != ''
: !{{ include "cel.deleting" "oldObject" }} && (
  {{ include "cel.suspended" "oldObject" }} != {{ $suspended }}
  || ({{ $suspended }} && oldObject.metadata.?annotations.orValue({}) != object.metadata.?annotations.orValue({}))
  || {{ include "cel.policy" "oldObject" }} != {{ include "cel.policy" "object" }}
  || {{ include "cel.until" "oldObject" }} != {{ include "cel.until" "object" }}
  || {{ include "cel.annotation" (list "oldObject" "approved-via") }} != {{ $approver }}
  || {{ $approver }} != '' && {{ include "cel.policy" "object" }} != 'uninstall'
  {{- range .autoClaim }}{{ if has .deletionPolicy (list "orphan" "uninstall") }}
  || ({{ $suspended }} && ({{ include "cel.policy" "object" }} == ''
    || {{ include "cel.policy" "object" }} == 'confirm' && {{ include "cel.has" (list "object" "deletion-policy-via") }})
    && ({{ include "match.claimant" . }}))
  {{- end }}{{ end }})
{{- end -}}

{{/* Takes one autoClaim entry. */}}
{{- define "match.claimant" -}}
request.userInfo.?username.orValue('').matches({{ include "cel.globs" .users }})
    || request.userInfo.?groups.orValue([]).exists(g, g.matches({{ include "cel.globs" .groups }}))
{{- end -}}
