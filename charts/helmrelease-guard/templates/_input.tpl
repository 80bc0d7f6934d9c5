{{/*
Twins of the binary's readers, so that what passes here cannot crash the Pod. Each takes a list, the value's name and its
text, and gives the text back. rig/tests/scenarios/chart.rs compares them with the binary.
*/}}

{{- define "guard.duration" -}}
{{- $text := index . 1 -}}
{{- $seconds := dict -}}
{{- range $names, $length := dict
  "ns nsec nsecs nano nanos nanosecond nanoseconds" 0.000000001 "us µs usec usecs µsec µsecs micro micros microsecond microseconds" 0.000001
  "ms msec msecs milli millis millisecond milliseconds" 0.001 "s sec secs second seconds" 1 "m min mins minute minutes" 60
  "h hr hrs hour hours" 3600 "d day days" 86400 "w wk wks week weeks" 604800 -}}
{{- range splitList " " $names }}{{ $_ := set $seconds . $length }}{{ end -}}
{{- end -}}
{{- $isIso := regexMatch `^(?i)P([0-9]+W)?([0-9]+D)?(T([0-9]+H)?([0-9]+M)?([0-9]+S)?)?$` $text | and (regexMatch `[^Tt]$` $text) -}}
{{- $terms := $isIso | ternary (lower $text | replace "p" "" | replace "t" "") (trim $text) -}}
{{- $term := `([0-9]+\.?[0-9]*|\.[0-9]+)\s*\pL+` -}}
{{- $isValid := regexMatch (printf `^%s(,?\s*%s)*$` $term $term) $terms -}}
{{- $sum := 0 -}}
{{- range regexFindAll $term $terms -1 -}}
{{- $unit := regexFind `\pL+` . -}}
{{- $isValid = and $isValid (ne $unit "M") (hasKey $seconds (lower $unit)) -}}
{{- $sum = mulf (regexFind `[0-9.]+` .) (get $seconds (lower $unit) | default 0) | addf $sum -}}
{{- end -}}
{{- if not $isValid -}}
{{- fail (printf "%s is %q: write a number and a unit, such as 90s, 1h30m or 2d" (first .) $text) -}}
{{- else if or (lt (float64 $sum) 0.000000001) (gt (float64 $sum) 315360000.0) -}}
{{- fail (printf "%s is %q: it must be more than zero, and at most ten years" (first .) $text) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{- define "guard.selector" -}}
{{- $name := `[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?` -}}
{{- $part := `[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?` -}}
{{- $key := printf `(%s(\.%s)*/)?%s` $part $part $name -}}
{{- $value := printf `\s*(%s)?\s*` $name -}}
{{- $term := printf `\s*((!\s*)?%s|%s\s*(==?|!=)%s|%s\s+(not)?in\s*\(%s(,%s)*\))\s*` $key $key $value $key $value $value -}}
{{- if not (regexMatch (printf `^(\s*|%s(,%s)*)$` $term $term) (index . 1)) -}}
{{- fail (printf "%s is %q: write key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)" (first .) (index . 1)) -}}
{{- end -}}
{{- index . 1 -}}
{{- end -}}

{{/* Takes a list: the flag, the value's name and its text. */}}
{{- define "guard.durationFlag" -}}
{{- printf "--%s=%s" (first .) (include "guard.duration" (rest .)) | quote -}}
{{- end -}}

{{/* Fails on a data kind that no CRD can define, since the sidecar marks no other. A CRD's group has a dot. */}}
{{- define "guard.customKind" -}}
{{- $group := (splitn "." 2 .)._1 | default "" -}}
{{- $builtIn := `^(admissionregistration|apiextensions|apiregistration|certificates|coordination|discovery|events|flowcontrol\.apiserver|networking|node|rbac\.authorization|resource|scheduling|storage)\.k8s\.io$` -}}
{{- if or (not (contains "." $group)) (regexMatch $builtIn $group) -}}
{{- fail (printf "protection.kinds or protection.moreKinds has %q: write Kind.group of a kind that a CRD defines, such as Cluster.postgresql.cnpg.io. Claims, volumes, Namespaces and CRDs are always data, and other built-in kinds cannot be" .) -}}
{{- end -}}
{{- end -}}
