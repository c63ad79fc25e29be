{{/* How workers and direct agents reach Temporal: by its standard settings. */}}
{{- define "gpu-recovery.temporalEnv" -}}
{{- $t := .Values.temporal -}}
{{- $secure := or $t.tls.enabled $t.tls.clientSecret $t.tls.caSecret $t.tls.serverName $t.apiKeySecret -}}
{{- if and $secure (not $t.address) -}}
{{- fail "temporal.tls and temporal.apiKeySecret need temporal.address: the chart's own Temporal has neither" -}}
{{- end -}}
- name: TEMPORAL_ADDRESS
  value: {{ default (printf "%s-temporal:7233" (include "gpu-recovery.name" .)) $t.address | quote }}
- name: TEMPORAL_NAMESPACE
  value: {{ $t.namespace | quote }}
{{- if $secure }}
- name: TEMPORAL_TLS
  value: "true"
{{- end }}
{{- if $t.tls.clientSecret }}
- name: TEMPORAL_TLS_CLIENT_CERT_PATH
  value: /etc/gpu-recovery/temporal/tls.crt
- name: TEMPORAL_TLS_CLIENT_KEY_PATH
  value: /etc/gpu-recovery/temporal/tls.key
{{- end }}
{{- if $t.tls.caSecret }}
- name: TEMPORAL_TLS_SERVER_CA_CERT_PATH
  value: /etc/gpu-recovery/temporal/ca.crt
{{- end }}
{{- with $t.tls.serverName }}
- name: TEMPORAL_TLS_SERVER_NAME
  value: {{ quote . }}
{{- end }}
{{- if $t.apiKeySecret }}
- name: TEMPORAL_API_KEY_FILE
  value: /etc/gpu-recovery/temporal/apiKey
{{- end }}
{{- end }}

{{- define "gpu-recovery.temporalMount" -}}
{{- if or .Values.temporal.tls.clientSecret .Values.temporal.tls.caSecret .Values.temporal.apiKeySecret -}}
- {name: temporal, mountPath: /etc/gpu-recovery/temporal, readOnly: true}
{{- end }}
{{- end }}

{{- define "gpu-recovery.temporalVolume" -}}
{{- if include "gpu-recovery.temporalMount" . -}}
- name: temporal
  projected:
    defaultMode: 288 # 0440
    sources:
      {{- with .Values.temporal.tls.clientSecret }}
      - secret:
          name: {{ quote . }}
          items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
      {{- end }}
      {{- with .Values.temporal.tls.caSecret }}
      - secret:
          name: {{ quote . }}
          items: [{key: ca.crt, path: ca.crt}]
      {{- end }}
      {{- with .Values.temporal.apiKeySecret }}
      - secret:
          name: {{ quote . }}
          items: [{key: apiKey, path: apiKey}]
      {{- end }}
{{- end }}
{{- end }}

{{/* Of the chart's own Temporal. Each agent holds two polls, so the server's default of 1,200 would lock agents out at about 590 nodes. */}}
{{- define "gpu-recovery.pollerLimit" -}}4096{{- end }}
