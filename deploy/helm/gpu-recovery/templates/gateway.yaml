{{- $secret := include "gpu-recovery.gatewaySecret" . -}}
{{- if and (.Values.gateway).caConfigMap (not (.Values.gateway).secret) -}}
{{- fail "gateway.caConfigMap needs gateway.secret: the chart's own certificate has its own authority" -}}
{{- end -}}
{{- if and $secret (not (.Values.gateway).secret) -}}
{{- $gateway := list . "gateway" -}}
{{- $host := include "gpu-recovery.gatewayAddress" . | splitList ":" | first -}}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $secret -}}
{{- $data := $existing.data -}}
{{- if ne (dig "metadata" "annotations" "gpu-recovery/host" "" $existing) $host -}}
  {{- /* The authority signs once, and its key is kept nowhere. */ -}}
  {{- $authority := genCA "gpu-recovery gateway authority" 3650 -}}
  {{- $isIP := regexMatch "^[0-9.]+$" $host -}}
  {{- $pair := genSignedCert "gpu-recovery gateway" (ternary (list $host) list $isIP) (ternary list (list $host) $isIP) 3650 $authority -}}
  {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) -}}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpu-recovery.metadata" $gateway | nindent 2 }}
  annotations:
    gpu-recovery/host: {{ quote $host }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-recovery.metadata" $gateway | nindent 2 }}
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | quote }}
{{- end }}
