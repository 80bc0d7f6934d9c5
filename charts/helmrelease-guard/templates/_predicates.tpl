{{/*
CEL twins of the predicates in the helmrelease crate. Each takes the name of a CEL variable:
"object", "oldObject" or "params".
*/}}

{{- define "cel.fluxFinalizer" -}}'finalizers.fluxcd.io'{{- end -}}
{{- define "cel.fence" -}}'helmrelease-guard.io/uninstall-fence'{{- end -}}

{{- define "cel.suspended" -}}
({{ . }}.?spec.?suspend.orValue(false) == true)
{{- end -}}

{{/*
Takes a list: the variable, the path to a field and its empty value. A server-side apply brings its nulls to admission,
and there they count as absent. A stored object has none.
*/}}
{{- define "cel.field" -}}
{{- $read := printf "%s.%s.orValue(%s)" (index . 0) (index . 1) (index . 2) -}}
{{- eq (index . 0) "object" | ternary (printf "optional.ofNonZeroValue(%s).orValue(%s)" $read (index . 2)) $read -}}
{{- end -}}

{{/* Takes a list: the variable and the annotation's name. */}}
{{- define "cel.annotation" -}}
{{ include "cel.field" (list (index . 0) (printf "metadata.?annotations[?'helmrelease-guard.io/%s']" (index . 1)) "''") }}
{{- end -}}

{{- define "cel.deleting" -}}
has({{ . }}.metadata.deletionTimestamp)
{{- end -}}

{{- define "cel.policy" -}}
{{ include "cel.annotation" (list . "deletion-policy") }}.trim().lowerAscii()
{{- end -}}

{{/* Takes a list: the variable and the annotation's name. */}}
{{- define "cel.has" -}}
({{ include "cel.annotation" . }}.trim() != '')
{{- end -}}

{{/* Protected, or marked orphan. */}}
{{- define "cel.kept" -}}
({{ include "cel.policy" . }} in ['confirm', 'orphan']
  || {{ include "cel.has" (list . "holds") }} && {{ include "cel.policy" . }} == '')
{{- end -}}

{{- define "cel.until" -}}
{{ include "cel.annotation" (list . "suspend-until") }}
{{- end -}}

{{- define "cel.orphan" -}}
({{ include "cel.suspended" . }} && {{ include "cel.policy" . }} == 'orphan')
{{- end -}}

{{- define "cel.pending" -}}
{{ . }}.metadata.?annotations[?'helmrelease-guard.io/uninstall-pending'].hasValue()
{{- end -}}

{{- define "cel.hasFluxFinalizer" -}}
({{ include "cel.fluxFinalizer" . }} in {{ include "cel.field" (list . "metadata.?finalizers" "[]") }})
{{- end -}}

{{- define "cel.fenced" -}}
({{ include "cel.fence" . }} in {{ include "cel.field" (list . "metadata.?finalizers" "[]") }})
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
  .exists(k, {{ include "cel.field" (list (index . 0) "metadata.?annotations[?k]" "''") }}.trim() != '')
{{- end -}}

{{/* Takes a list of globs, and gives a quoted pattern for matches(). */}}
{{- define "cel.globs" -}}
{{- $patterns := list -}}
{{- range . -}}
{{- $patterns = append $patterns (regexQuoteMeta . | replace "\\*" ".*" | replace "\\?" ".") -}}
{{- end -}}
{{- printf "(?s)^(%s)$" (join "|" $patterns) | toJson -}}
{{- end -}}

{{/* Takes a list: the variable and a mark's key. It counts only while it starts with the object's own uid. */}}
{{- define "cel.stamped" -}}
{{ index . 0 }}.metadata.?annotations[?'{{ index . 1 }}'].orValue('').startsWith({{ index . 0 }}.metadata.uid)
{{- end -}}

{{/* Of a stored data object. */}}
{{- define "cel.guarded" -}}
(({{ include "cel.stamped" (list . "helmrelease-guard.io/protected") }} || {{ include "cel.policy" . }} == 'confirm')
  && {{ include "cel.policy" . }} != 'uninstall' && !{{ include "cel.deleting" . }})
{{- end -}}
