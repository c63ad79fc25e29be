{{/* The Secret with the gateway's certificate, or empty without a gateway. */}}
{{- define "gpu-recovery.gatewaySecret" -}}
{{- if ne (toString (.Values.gateway).enabled) "false" }}
{{- default (printf "%s-gateway" (include "gpu-recovery.name" .)) (.Values.gateway).secret }}
{{- end }}
{{- end }}

{{- define "gpu-recovery.gatewayAddress" -}}
{{- default (printf "%s-worker.%s.svc:8443" (include "gpu-recovery.name" .) .Release.Namespace) (.Values.gateway).address }}
{{- end }}

{{/* "gateway" or "direct". */}}
{{- define "gpu-recovery.agentConnection" -}}
{{- $name := include "gpu-recovery.name" . }}
{{- $wanted := default "auto" .Values.agent.connection }}
{{- if not (include "gpu-recovery.gatewaySecret" .) }}
  {{- if eq $wanted "gateway" }}{{ fail "agent.connection=gateway needs gateway.enabled" }}{{ end }}
  {{- "direct" }}
{{- else if ne $wanted "auto" }}
  {{- $wanted }}
{{- else }}
  {{- $agents := lookup "apps/v1" "DaemonSet" .Release.Namespace (printf "%s-agent" $name) }}
  {{- if $agents }}
    {{- dig "spec" "template" "metadata" "labels" "gpu-recovery/connection" "direct" $agents }}
  {{- else if and .Release.IsUpgrade (not (lookup "v1" "ServiceAccount" .Release.Namespace (printf "%s-agent" $name))) }}
    {{- /* The release is older than the gateway, or Helm cannot see the cluster. */}}
    {{- "direct" }}
  {{- else }}
    {{- "gateway" }}
  {{- end }}
{{- end }}
{{- end }}

{{/* "true" unless the agents have the gateway by default. One who names it may be in the middle of the switch. */}}
{{- define "gpu-recovery.mayHaveDirectAgents" -}}
{{- if eq (include "gpu-recovery.agentConnection" .) "direct" }}true
{{- else if eq (toString .Values.agent.connection) "gateway" }}true
{{- else }}
  {{- $status := (lookup "apps/v1" "DaemonSet" .Release.Namespace (printf "%s-agent" (include "gpu-recovery.name" .))).status | default dict }}
  {{- if lt (int $status.updatedNumberScheduled) (int $status.currentNumberScheduled) }}true{{ end }}
{{- end }}
{{- end }}

{{/* A kubelet may read all of a Secret that its pods mount, so the authority comes from a ConfigMap where there is one. */}}
{{- define "gpu-recovery.agentGatewayVolume" -}}
{{- $secret := include "gpu-recovery.gatewaySecret" . -}}
- name: gateway
  projected:
    sources:
      - serviceAccountToken: {audience: gpu-recovery, expirationSeconds: 3600, path: token}
      {{- if and (.Values.gateway).secret (not (.Values.gateway).caConfigMap) }}
      - secret:
          name: {{ quote $secret }}
      {{- else }}
      - configMap:
          name: {{ default $secret (.Values.gateway).caConfigMap | quote }}
      {{- end }}
          items: [{key: ca.crt, path: ca.crt}]
{{- end }}
