{{/*
CEL twins of the predicates in the helmrelease crate. Each takes the name of a CEL variable:
"object", "oldObject" or "params".
*/}}

{{- define "cel.fluxFinalizer" -}}'finalizers.fluxcd.io'{{- end -}}
{{- define "cel.fence" -}}'helmrelease-guard.io/uninstall-fence'{{- end -}}

{{- define "cel.suspended" -}}
{{ . }}.?spec.?suspend.orValue(false)
{{- end -}}

{{- define "cel.deleting" -}}
has({{ . }}.metadata.deletionTimestamp)
{{- end -}}

{{- define "cel.policy" -}}
{{ . }}.metadata.?annotations[?'helmrelease-guard.io/deletion-policy'].orValue('').trim().lowerAscii()
{{- end -}}

{{/* Takes a list: the variable and the annotation's name. */}}
{{- define "cel.has" -}}
({{ index . 0 }}.metadata.?annotations[?'helmrelease-guard.io/{{ index . 1 }}'].orValue('').trim() != '')
{{- end -}}

{{/* Protected, or marked orphan. */}}
{{- define "cel.kept" -}}
({{ include "cel.policy" . }} in ['confirm', 'orphan']
  || {{ include "cel.has" (list . "holds") }} && {{ include "cel.policy" . }} == '')
{{- end -}}

{{- define "cel.until" -}}
{{ . }}.metadata.?annotations[?'helmrelease-guard.io/suspend-until'].orValue('')
{{- end -}}

{{- define "cel.orphan" -}}
({{ include "cel.suspended" . }} && {{ include "cel.policy" . }} == 'orphan')
{{- end -}}

{{- define "cel.pending" -}}
{{ . }}.metadata.?annotations[?'helmrelease-guard.io/uninstall-pending'].hasValue()
{{- end -}}

{{- define "cel.hasFluxFinalizer" -}}
({{ include "cel.fluxFinalizer" . }} in {{ . }}.metadata.?finalizers.orValue([]))
{{- end -}}

{{- define "cel.fenced" -}}
({{ include "cel.fence" . }} in {{ . }}.metadata.?finalizers.orValue([]))
{{- end -}}

{{- define "cel.fluxIsDone" -}}
({{ . }}.?status.?observedGeneration.orValue(-1) == {{ . }}.metadata.generation
  || {{ . }}.?status.?conditions.orValue([]).exists(c, c.type == 'Released' && c.reason == 'UninstallSucceeded'
    && c.?observedGeneration.orValue(-1) == {{ . }}.metadata.generation))
{{- end -}}

{{- define "cel.dropped" -}}
({{ include "cel.hasFluxFinalizer" "oldObject" }}
  && !{{ include "cel.hasFluxFinalizer" "object" }})
{{- end -}}

{{/* Takes a list: the variable and the settings. */}}
{{- define "cel.owned" -}}
{{ prepend (index . 1).ownerAnnotations "helmrelease-guard.io/suspended-by" | toJson }}
  .exists(k, {{ index . 0 }}.metadata.?annotations[?k].orValue('').trim() != '')
{{- end -}}

{{/* Takes a list of globs, and gives a quoted pattern for matches(). */}}
{{- define "cel.globs" -}}
{{- $patterns := list -}}
{{- range . -}}
{{- $patterns = append $patterns (regexQuoteMeta . | replace "\\*" ".*" | replace "\\?" ".") -}}
{{- end -}}
{{- printf "(?s)^(%s)$" (join "|" $patterns) | toJson -}}
{{- end -}}
