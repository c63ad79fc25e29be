{{/* Fails for the mistakes that show with no cluster: bad YAML, a key that is unknown or missing, and a word that is no choice. */}}
{{- define "gpu-recovery.checkPolicy" -}}
{{- $policy := include "gpu-recovery.policy" . | fromYaml }}
{{- $outline := .Files.Get "files/policy-outline.yaml" | fromYaml }}
{{- if not (hasKey $policy "Error") }}
  {{- include "gpu-recovery.checkPolicyPart" (dict "outline" $outline "kind" "policy" "path" "policy" "value" $policy) }}
{{- else if regexMatch "yaml: line |cannot unmarshal (string|array)" (toString $policy.Error) }}
  {{- fail (printf "the policy is invalid: it is not YAML with keys and values: %s" $policy.Error) }}
{{- end }}
{{- end }}

{{/* Takes the outline, a value, its path, and as kind that path without its indexes. */}}
{{- define "gpu-recovery.checkPolicyPart" -}}
{{- $allowed := get .outline .kind | default dict }}
{{- if kindIs "slice" .value }}
  {{- range $i, $item := .value }}
    {{- include "gpu-recovery.checkPolicyPart" (dict "outline" $.outline "kind" $.kind "path" (printf "%s[%d]" $.path $i) "value" $item) }}
  {{- end }}
{{- else if and (kindIs "map" .value) $allowed.keys }}
  {{- range $key, $item := .value }}
    {{- if not (has $key $allowed.keys) }}
      {{- fail (printf "the policy is invalid: %s has the unknown key %q; the keys there are %s" $.path $key (join ", " $allowed.keys)) }}
    {{- end }}
    {{- include "gpu-recovery.checkPolicyPart" (dict "outline" $.outline "kind" (printf "%s.%s" $.kind $key) "path" (printf "%s.%s" $.path $key) "value" $item) }}
  {{- end }}
  {{- range $allowed.required }}
    {{- if not (hasKey $.value .) }}{{ fail (printf "the policy is invalid: %s lacks %s" $.path .) }}{{ end }}
  {{- end }}
{{- else if and (kindIs "string" .value) $allowed.choices }}
  {{- /* The product takes any letter case and separators. Whatever is more than one word is left to it. */}}
  {{- $word := regexReplaceAll "[-_ ]" (lower .value) "" }}
  {{- $choices := join "," $allowed.choices | lower | replace "-" "" | splitList "," }}
  {{- if and (regexMatch "^[a-z]+$" $word) (not (has $word $choices)) }}
    {{- fail (printf "the policy is invalid: %s: %q is not one of %s" .path .value (join ", " $allowed.choices)) }}
  {{- end }}
{{- end }}
{{- end }}
